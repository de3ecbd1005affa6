// Under `keepq dev`: tells the server when Node's inspector pauses this process, or waits.
"use strict";

const { writeSync } = require("node:fs");
const inspector = require("node:inspector");
const { Worker, isMainThread, parentPort, workerData } = require("node:worker_threads");

const WATCHER_WAIT_MS_MAX = 5000;
// Places in the array that both threads share.
const [IS_WATCHING, PAUSED_AT_MS, PAUSED_FOR_MS] = [0, 1, 2];

class Pauses {
  constructor(descriptor, shared) {
    this.descriptor = descriptor;
    this.shared = shared;
  }

  begin(why) {
    this.shared[PAUSED_AT_MS] ||= BigInt(Date.now());
    writeSync(this.descriptor, `${JSON.stringify(["pause", why])}\n`);
  }

  end() {
    [this.shared[PAUSED_FOR_MS], this.shared[PAUSED_AT_MS]] = [BigInt(this.totalMs()), 0n];
    writeSync(this.descriptor, '["resume"]\n');
  }

  totalMs() {
    const atMs = Number(this.shared[PAUSED_AT_MS]);
    return Number(this.shared[PAUSED_FOR_MS]) + (atMs && Date.now() - atMs);
  }
}

// Returns a function that says for how many milliseconds the process has been paused in all.
function followInspector(descriptor) {
  const shared = new BigInt64Array(new SharedArrayBuffer(24));
  const pauses = new Pauses(descriptor, shared);
  const { open, waitForDebugger } = inspector;
  let watcher;

  // A paused thread can say nothing, so another one listens to the inspector.
  function watch() {
    if (watcher || !inspector.url()) return;
    const options = { workerData: { descriptor, shared, url: inspector.url() } };
    watcher = new Worker(__filename, { ...options, env: {}, execArgv: [] });
    watcher.unref();
    Atomics.wait(shared, IS_WATCHING, 0n, WATCHER_WAIT_MS_MAX);
    // Node does not exit while a session is connected.
    process.on("exit", () => {
      watcher.postMessage("disconnect");
      Atomics.wait(shared, IS_WATCHING, 1n, WATCHER_WAIT_MS_MAX);
    });
  }

  inspector.waitForDebugger = () => {
    if (inspector.url()) pauses.begin(`waits for a debugger at ${inspector.url()}`);
    waitForDebugger();
    pauses.end();
  };
  inspector.open = (port, host, wait) => {
    const opened = open(port, host, false);
    watch();
    if (wait) inspector.waitForDebugger();
    return opened;
  };
  require("node:module").syncBuiltinESMExports();
  pauses.end(); // With --inspect-brk, the server has counted it as paused until now.
  watch();
  return () => pauses.totalMs();
}

function watchMainThread({ descriptor, shared, url }) {
  const pauses = new Pauses(descriptor, shared);
  const session = new inspector.Session();
  session.connectToMainThread();
  session.on("Debugger.paused", () => pauses.begin(`is paused for the debugger at ${url}`));
  session.on("Debugger.resumed", () => pauses.end());
  const setWatching = (value) => {
    Atomics.store(shared, IS_WATCHING, value);
    Atomics.notify(shared, IS_WATCHING);
  };
  session.post("Debugger.enable", () => setWatching(1n));
  parentPort.on("message", () => {
    session.disconnect();
    setWatching(0n);
  });
}

if (isMainThread) module.exports = { followInspector };
else watchMainThread(workerData);
