// Runs a Node handler against the Runtime API.
"use strict";

const fs = require("node:fs");
const http = require("node:http");
const { beginInvocation, defineGlobal, isStreaming, runStreaming } = require("./node_global.cjs");
const { explainMissingSdk, loadHandler } = require("./node_imports.cjs");
const {
  errorDocument,
  fault,
  logError,
  patchConsole,
  setRequestId,
  withOwnPaths,
} = require("./node_logs.cjs");

const env = { ...process.env };
const [host, port] = env.AWS_LAMBDA_RUNTIME_API.split(":");
const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
// Taken now, because a handler's libraries may patch them.
const { request } = http;
const { writeSync } = fs;
const { stringify, parse } = JSON;
const { setImmediate } = globalThis;

// A byte here tells the server that a crash is the handler's, so that it must not try again.
const receipts = Number(process.argv.pop());
const settings = parse(process.argv.pop());

delete process.env.KEEPQ_DEBUGGER_FD;
const pausedMs = env.KEEPQ_DEBUGGER_FD
  ? require("./node_debugging.cjs").followInspector(Number(env.KEEPQ_DEBUGGER_FD))
  : () => 0;

// Where an uncaught error is reported. Between invocations there is no such place.
let errorPath = "init/error";
let isDying = false;
let onEmptyLoop = null;

function callApi(method, route, body) {
  return new Promise((resolve, reject) => {
    const options = { host, port, agent, method, path: `/2018-06-01/runtime/${route}` };
    const sent = request(options, (response) => {
      const chunks = [];
      response.on("data", (chunk) => chunks.push(chunk));
      response.on("error", reject);
      response.on("end", () =>
        resolve({ headers: response.headers, body: Buffer.concat(chunks).toString() }),
      );
    });
    sent.on("error", reject);
    sent.end(body);
  });
}

// Logs the error, and returns Lambda's document for it.
function report(heading, error) {
  explainMissingSdk(error);
  logError(heading, error);
  return withOwnPaths(stringify(errorDocument(error)));
}

// Node tells of a rejection that nothing handles only once the promises in hand have run.
function unhandledRejections() {
  return new Promise((resolve) => setImmediate(resolve));
}

function contextOf(headers) {
  const clientContext = headers["lambda-runtime-client-context"];
  const deadlineMs = Number(headers["lambda-runtime-deadline-ms"]) - pausedMs();
  return {
    callbackWaitsForEmptyEventLoop: true,
    functionVersion: env.AWS_LAMBDA_FUNCTION_VERSION,
    functionName: env.AWS_LAMBDA_FUNCTION_NAME,
    memoryLimitInMB: env.AWS_LAMBDA_FUNCTION_MEMORY_SIZE,
    logGroupName: env.AWS_LAMBDA_LOG_GROUP_NAME,
    logStreamName: env.AWS_LAMBDA_LOG_STREAM_NAME,
    clientContext: clientContext && parse(clientContext),
    identity: undefined,
    invokedFunctionArn: headers["lambda-runtime-invoked-function-arn"],
    awsRequestId: headers["lambda-runtime-aws-request-id"],
    tenantId: undefined,
    getRemainingTimeInMillis: () => deadlineMs + pausedMs() - Date.now(),
  };
}

// A handler ends by its promise, its callback or the context's methods, whichever comes first,
// or by running out of things to do.
function runHandler(handler, event, context) {
  return new Promise((resolve, reject) => {
    let hasEnded = false;
    const end = (action) => {
      if (!hasEnded) action();
      hasEnded = true;
    };
    const replyOnEmptyLoop = (reply) => {
      onEmptyLoop = () => setImmediate(resolve, reply);
    };
    replyOnEmptyLoop(null);
    context.succeed = (reply) => end(() => resolve(reply));
    context.fail = (error) => end(() => reject(error ?? "handled"));
    context.done = (error, reply) => (error == null ? context.succeed(reply) : context.fail(error));
    const callback = (error, reply) => {
      if (error != null || !context.callbackWaitsForEmptyEventLoop) context.done(error, reply);
      else end(() => replyOnEmptyLoop(reply));
    };
    const { succeed, fail } = context;
    try {
      const returned = handler(event, context, callback);
      if (typeof returned?.then === "function") {
        // A promise that can never settle must not pass for success, so the process just ends.
        if (!hasEnded) onEmptyLoop = null;
        returned.then(succeed, fail);
      }
    } catch (error) {
      fail(error);
    }
  }).finally(() => (onEmptyLoop = null));
}

async function invoke(handler, body, context) {
  const event = parse(body || "{}");
  if (isStreaming(handler)) return runStreaming(handler, event, context);
  const reply = await runHandler(handler, event, context);
  try {
    return stringify(reply) ?? "null";
  } catch {
    throw new Error("Unable to stringify response body");
  }
}

// After an uncaught error the process is in an unknown state, so it ends.
async function die(heading, error, status) {
  const document = report(heading, error);
  if (isDying) return;
  isDying = true;
  if (errorPath) await callApi("POST", errorPath, document).catch(() => {});
  process.exit(status);
}

function onUncaughtException(error) {
  die("Uncaught Exception", error, 129);
}

function onUnhandledRejection(reason, promise) {
  const error = Object.assign(fault("UnhandledPromiseRejection", reason), { reason, promise });
  die("Unhandled Promise Rejection", error, 128);
}

async function main() {
  // What was printed must be in the pipe before the reply is sent.
  process.stdout._handle?.setBlocking?.(true);
  process.stderr._handle?.setBlocking?.(true);
  process.on("uncaughtException", onUncaughtException);
  process.on("unhandledRejection", onUnhandledRejection);
  process.on("beforeExit", () => onEmptyLoop?.());
  patchConsole();
  defineGlobal();
  const handler = await loadHandler(env._HANDLER, settings);
  await unhandledRejections();
  while (!isDying) {
    errorPath = null;
    const { headers, body } = await callApi("GET", "invocation/next");
    writeSync(receipts, ".");
    const context = contextOf(headers);
    const route = `invocation/${context.awsRequestId}`;
    errorPath = `${route}/error`;
    process.env._X_AMZN_TRACE_ID = headers["lambda-runtime-trace-id"];
    setRequestId(context.awsRequestId);
    beginInvocation(context.awsRequestId, headers["lambda-runtime-trace-id"]);
    const [outcome, reply] = await invoke(handler, body, context).then(
      (text) => ["response", text],
      (error) => ["error", report("Invoke Error", error)],
    );
    await unhandledRejections();
    if (isDying) return; // An uncaught error has been reported instead.
    errorPath = null;
    await callApi("POST", `${route}/${outcome}`, reply);
  }
}

main().catch(onUncaughtException);
