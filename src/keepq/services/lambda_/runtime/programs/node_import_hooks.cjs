// Makes `import` look where `require` does. Older Nodes run these hooks in a thread of their own.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const { pathToFileURL } = require("node:url");

let settings;

function packageName(specifier) {
  return /^(@[^/]+\/)?[^./#:][^/:]*(?=\/|$)/.exec(specifier)?.[0];
}

function isSdk(specifier) {
  return /^(@aws-sdk\/|aws-sdk(\/|$))/.test(specifier);
}

// The arguments with which to resolve again what Node did not find.
function secondTry(error, specifier, context) {
  const name = packageName(specifier);
  if (error?.code !== "ERR_MODULE_NOT_FOUND" || !name) throw error;
  for (const folder of [...settings.nodePath, ...(isSdk(name) ? settings.sdkFolders : [])]) {
    if (path.basename(folder) === "node_modules" && fs.existsSync(path.join(folder, name))) {
      // As if imported from beside that folder, so that the package's `exports` apply.
      return [specifier, { ...context, parentURL: pathToFileURL(folder).href }];
    }
    const file = Module._findPath(specifier, [folder]);
    if (file) return [pathToFileURL(file).href, context];
  }
  throw error;
}

function load(url, context, next) {
  if (url !== settings.bundle?.url) return next(url, context);
  return { format: "module", source: settings.bundle.source, shortCircuit: true };
}

function resolveSync(specifier, context, next) {
  try {
    return next(specifier, context);
  } catch (error) {
    return next(...secondTry(error, specifier, context));
  }
}

async function resolve(specifier, context, next) {
  let found;
  try {
    found = await next(specifier, context);
  } catch (error) {
    found = await next(...secondTry(error, specifier, context));
  }
  // Node remembers that a module failed to link, so another attempt needs new URLs.
  const isRenamed = settings.isRetry && found.url.startsWith("file:") && !found.url.includes("?");
  return isRenamed ? { ...found, url: `${found.url}?retry` } : found;
}

function initialize(data) {
  settings = data;
}

module.exports = { initialize, isSdk, load, packageName, resolve, resolveSync };
