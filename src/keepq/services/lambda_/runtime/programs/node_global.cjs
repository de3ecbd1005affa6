// The `awslambda` global, and the streaming handlers that it makes.
"use strict";

const STREAMING = Symbol.for("aws.lambda.runtime.handler.streaming");
const reservedKey = (name) => Symbol.for(`_AWS_LAMBDA_${name}`);

// The AWS SDK and Powertools keep what belongs to one invocation here.
let current;
const InvokeStore = {
  getContext: () => current,
  hasContext: () => current !== undefined,
  get: (key) => current?.[key],
  set(key, value) {
    (current ??= {})[key] = value;
  },
  run(context, action) {
    current = context;
    return action();
  },
  getRequestId: () => current?.[reservedKey("REQUEST_ID")] ?? "-",
  getXRayTraceId: () => current?.[reservedKey("X_RAY_TRACE_ID")],
  getTenantId: () => undefined,
  getTraceparent: () => undefined,
  getTracestate: () => undefined,
  getBaggage: () => undefined,
};

function beginInvocation(requestId, traceId) {
  current = { [reservedKey("REQUEST_ID")]: requestId, [reservedKey("X_RAY_TRACE_ID")]: traceId };
}

function defineGlobal() {
  if (["1", "true"].includes(process.env.AWS_LAMBDA_NODEJS_NO_GLOBAL_AWSLAMBDA)) return;
  globalThis.awslambda = {
    InvokeStore,
    streamifyResponse: (handler) => Object.assign(handler, { [STREAMING]: "response" }),
    HttpResponseStream: {
      from(stream, prelude) {
        stream.write(JSON.stringify(prelude));
        stream.write(new Uint8Array(8));
        return stream;
      },
    },
  };
}

function isStreaming(handler) {
  return handler[STREAMING] === "response";
}

// Invoke and mappings take a reply whole, so the stream is gathered.
async function runStreaming(handler, event, context) {
  const chunks = [];
  const stream = new (require("node:stream").Writable)({
    objectMode: true,
    write(chunk, encoding, done) {
      const isData = typeof chunk === "string" || chunk instanceof Uint8Array;
      chunks.push(Buffer.from(isData ? chunk : JSON.stringify(chunk), encoding));
      done();
    },
  });
  stream.setContentType = () => {};
  const finished = require("node:events").once(stream, "finish");
  const returned = handler(event, stream, context);
  if (typeof returned?.then !== "function") throw "Streaming does not support non-async handlers.";
  const [reply] = await Promise.all([returned, finished]);
  if (reply !== undefined) console.warn("Streaming handlers ignore return values.");
  return Buffer.concat(chunks);
}

module.exports = { beginInvocation, defineGlobal, isStreaming, runStreaming };
