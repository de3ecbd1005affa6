// Log records and error documents in the formats of Lambda's Node runtime.
"use strict";

const { realpathSync } = require("node:fs");
const { format, types } = require("node:util");

const { stringify } = JSON;
const LEVELS = ["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"];
const REQUEST_ID = Symbol.for("aws.lambda.runtime.requestId");
const isJson = process.env.AWS_LAMBDA_LOG_FORMAT?.toUpperCase() === "JSON";
const withOwnPaths = undoLinkInTmp();

// In a private /tmp, the code's folder is a link to a mount, whose path Node would put in traces.
function undoLinkInTmp() {
  const [link] = /^\/tmp\/[^/]+/.exec(process.cwd()) ?? [];
  const mount = link && realpathSync(link);
  return mount === link ? (text) => text : (text) => text.replaceAll(mount, () => link);
}

// A failure that Lambda names itself. It keeps the stack of its cause, which is the useful one.
function fault(name, cause) {
  const { [name]: Fault } = { [name]: class extends Error {} }; // JSON logs show the class's name.
  Fault.prototype.name = `Runtime.${name}`;
  const error = new Fault(cause);
  const stack = String(cause?.stack ?? "");
  // A syntax error's stack begins with its place instead of its message.
  const rest = stack.startsWith(error.message) ? stack.slice(error.message.length) : `\n${stack}`;
  error.stack = `${error}${rest}`.trimEnd();
  return error;
}

function errorDocument(error) {
  const escaped = (text) => text?.replaceAll("\x7F", "%7F");
  try {
    const parts = [error?.name, error?.message, error?.stack];
    if (types.isNativeError(error) || parts.every((part) => part && typeof part === "string")) {
      const [errorType, errorMessage, stack] = parts.map(escaped);
      return { errorType, errorMessage, trace: stack.split("\n") };
    }
    return { errorType: typeof error, errorMessage: error.toString(), trace: [] };
  } catch {
    const errorMessage =
      "callback called with Error argument, but there was a problem while retrieving one or more" +
      " of its message, name, and stack";
    return { errorType: "handled", errorMessage };
  }
}

function stackLines(error) {
  return typeof error.stack === "string" ? error.stack.split("\n") : undefined;
}

function jsonFields(error) {
  const errorType = error.constructor?.name ?? "UnknownError";
  return { errorType, errorMessage: error.message, stackTrace: stackLines(error) ?? [] };
}

function stringifyWithErrors(value, fieldsOf) {
  return stringify(value, (_, each) => (each instanceof Error ? fieldsOf(each) : each));
}

function jsonRecord(level, values) {
  const head = { timestamp: new Date().toISOString(), level, requestId: globalThis[REQUEST_ID] };
  if (values.length > 1) {
    const error = values.find((value) => value instanceof Error);
    return stringify({ ...head, message: format(...values), ...(error && jsonFields(error)) });
  }
  try {
    const fieldsOf = (error) => ({ ...jsonFields(error), ...error });
    return stringifyWithErrors({ ...head, message: values[0] }, fieldsOf);
  } catch {
    return stringify({ ...head, message: format(values[0]) });
  }
}

function textRecord(level, values) {
  const text = format(...values).replaceAll("\n", "\r"); // So that it stays one record.
  return `${new Date().toISOString()}\t${globalThis[REQUEST_ID]}\t${level}\t${text}`;
}

function patchConsole() {
  const record = isJson ? jsonRecord : textRecord;
  const lowest = LEVELS.indexOf(process.env.AWS_LAMBDA_LOG_LEVEL?.toUpperCase());
  for (const [rank, level] of LEVELS.entries()) {
    console[level.toLowerCase()] = (first, ...rest) => {
      if (rank < lowest) return;
      process.stdout.write(withOwnPaths(record(level, [first, ...rest])) + "\n");
    };
  }
  console.log = console.info;
}

function setRequestId(requestId) {
  globalThis[REQUEST_ID] = requestId;
}

function textFields(error) {
  const { name, message, code } = error;
  return { errorType: name, errorMessage: message, code, ...error, stack: stackLines(error) };
}

function asError(thrown) {
  try {
    return thrown instanceof Error ? thrown : new Error(thrown);
  } catch {
    return new Error(errorDocument(thrown).errorMessage);
  }
}

function logError(heading, thrown) {
  const error = asError(thrown);
  if (isJson) return console.error(error);
  let text;
  try {
    text = stringifyWithErrors(error, textFields);
  } catch {
    text = stringify(errorDocument(error));
  }
  console.error(heading, `\t${text}`);
}

module.exports = { errorDocument, fault, logError, patchConsole, setRequestId, withOwnPaths };
