// Runs a Node handler against the Runtime API.
"use strict";

const fs = require("node:fs");
const http = require("node:http");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const { inspect, types } = require("node:util");

const env = { ...process.env };
const [host, port] = env.AWS_LAMBDA_RUNTIME_API.split(":");
const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
// Taken now, because a handler's libraries may patch them.
const { request } = http;
const { writeSync } = fs;
const { stringify, parse } = JSON;

// A byte here tells the server that a crash is the handler's, so that it must not try again.
const receipts = Number(process.argv.pop());

// Where an uncaught error is reported. Between invocations there is no such place.
let errorPath = "init/error";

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

function fault(name, cause) {
  const error = new Error(String(cause));
  error.name = `Runtime.${name}`;
  error.stack = `${error.name}: ${cause?.stack ?? cause}`;
  return error;
}

// Prints the error, and returns Lambda's document for it.
function report(error) {
  console.error("ERROR", error);
  if (error instanceof Error || types.isNativeError(error)) {
    const trace = String(error.stack ?? "").split("\n");
    return stringify({ errorType: error.name, errorMessage: error.message, trace });
  }
  const errorMessage = typeof error === "string" ? error : inspect(error);
  return stringify({ errorType: typeof error, errorMessage, trace: [] });
}

async function loadModule(name) {
  const base = path.resolve(env.LAMBDA_TASK_ROOT, name);
  const file = [".js", ".mjs", ".cjs"].map((ending) => base + ending).find(fs.existsSync);
  try {
    // import() loads both kinds of module, but sees only some of what CommonJS exports.
    const found = fs.realpathSync(file ?? require.resolve(base));
    const namespace = await import(pathToFileURL(found));
    return require.cache[found]?.exports ?? namespace;
  } catch (error) {
    if (error instanceof SyntaxError) throw fault("UserCodeSyntaxError", error);
    if (/MODULE_NOT_FOUND$/.test(error?.code)) throw fault("ImportModuleError", error);
    throw error;
  }
}

async function loadHandler(name) {
  const [file, ...keys] = path.basename(name).split(".");
  if (!file || !keys.length) throw fault("MalformedHandlerName", "Bad handler");
  const exported = await loadModule(path.join(path.dirname(name), file));
  const handler = keys.reduce((value, key) => value?.[key], exported);
  if (!handler) throw fault("HandlerNotFound", `${name} is undefined or not exported`);
  if (typeof handler !== "function") throw fault("HandlerNotFound", `${name} is not a function`);
  return handler;
}

function contextOf(headers) {
  const clientContext = headers["lambda-runtime-client-context"];
  const deadlineMs = Number(headers["lambda-runtime-deadline-ms"]);
  return {
    awsRequestId: headers["lambda-runtime-aws-request-id"],
    invokedFunctionArn: headers["lambda-runtime-invoked-function-arn"],
    functionName: env.AWS_LAMBDA_FUNCTION_NAME,
    functionVersion: env.AWS_LAMBDA_FUNCTION_VERSION,
    memoryLimitInMB: env.AWS_LAMBDA_FUNCTION_MEMORY_SIZE,
    logGroupName: env.AWS_LAMBDA_LOG_GROUP_NAME,
    logStreamName: env.AWS_LAMBDA_LOG_STREAM_NAME,
    clientContext: clientContext && parse(clientContext),
    identity: undefined,
    callbackWaitsForEmptyEventLoop: true,
    getRemainingTimeInMillis: () => Math.max(0, deadlineMs - Date.now()),
  };
}

// A handler ends by its promise, by the context's methods, or by running out of things to do.
function runHandler(handler, event, context) {
  let onEmptyLoop;
  return new Promise((resolve, reject) => {
    let calledBackWith = null;
    onEmptyLoop = () => setImmediate(resolve, calledBackWith);
    process.once("beforeExit", onEmptyLoop);
    context.succeed = resolve;
    context.fail = reject;
    context.done = (error, reply) => (error == null ? resolve(reply) : reject(error));
    const returned = handler(event, context, (error, reply) => {
      if (error == null && context.callbackWaitsForEmptyEventLoop) calledBackWith = reply;
      else context.done(error, reply);
    });
    if (typeof returned?.then === "function") {
      // A promise that can never settle must not pass for success, so the process just ends.
      process.off("beforeExit", onEmptyLoop);
      returned.then((reply) => resolve(reply ?? calledBackWith), reject);
    }
  }).finally(() => process.off("beforeExit", onEmptyLoop));
}

async function invoke(handler, body, context) {
  let event;
  try {
    event = parse(body || "{}");
  } catch (error) {
    throw fault("UnmarshalError", error);
  }
  const reply = await runHandler(handler, event, context);
  try {
    return stringify(reply) ?? "null";
  } catch (error) {
    throw fault("MarshalError", error);
  }
}

// After an uncaught error the process is in an unknown state, so it ends.
async function die(error) {
  const document = report(error);
  const route = errorPath;
  errorPath = null;
  if (route) await callApi("POST", route, document).catch(() => {});
  process.exit(1);
}

async function main() {
  // What was printed must be in the pipe before the reply is sent.
  process.stdout._handle?.setBlocking?.(true);
  process.stderr._handle?.setBlocking?.(true);
  process.on("uncaughtException", die);
  process.on("unhandledRejection", (reason) => die(fault("UnhandledPromiseRejection", reason)));
  const handler = await loadHandler(env._HANDLER);
  for (;;) {
    errorPath = null;
    const { headers, body } = await callApi("GET", "invocation/next");
    writeSync(receipts, ".");
    const context = contextOf(headers);
    const route = `invocation/${context.awsRequestId}`;
    errorPath = `${route}/error`;
    process.env._X_AMZN_TRACE_ID = headers["lambda-runtime-trace-id"];
    const [outcome, reply] = await invoke(handler, body, context).then(
      (text) => ["response", text],
      (error) => ["error", report(error)],
    );
    if (!errorPath) return; // An uncaught error has been reported instead.
    errorPath = null;
    await callApi("POST", `${route}/${outcome}`, reply);
  }
}

main().catch(die);
