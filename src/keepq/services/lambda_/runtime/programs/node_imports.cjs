// Finds and loads a Node handler, with Lambda's search paths and the AWS SDK.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const hooks = require("./node_import_hooks.cjs");
const { fault } = require("./node_logs.cjs");

const JAVASCRIPT = [".js", ".mjs", ".cjs"];
const TYPESCRIPT = [".ts", ".mts", ".cts", ".tsx"];
const MISSING_SDK = /^Cannot find (?:module|package) '(@aws-sdk\/[\w.-]+|aws-sdk)['/]/;

const root = process.env.LAMBDA_TASK_ROOT;
const nodePath = (process.env.NODE_PATH ?? "").split(path.delimiter).filter(Boolean);
let sdkFolders = [];
let hasImportHooks = false;

function supplySdkToRequire() {
  const resolveFilename = Module._resolveFilename;
  Module._resolveFilename = function (request, ...rest) {
    try {
      return resolveFilename.call(this, request, ...rest);
    } catch (error) {
      const isSupplied = error?.code === "MODULE_NOT_FOUND" && hooks.isSdk(request);
      const file = isSupplied && Module._findPath(request, sdkFolders);
      if (file) return file;
      throw error;
    }
  };
}

// Adds the way out to an error that Lambda, which supplies the SDK, would not have had.
function explainMissingSdk(error) {
  const name = error instanceof Error && MISSING_SDK.exec(error.message)?.[1];
  if (!name) return false;
  const message =
    `Cannot find ${name}, which Lambda supplies. Run \`npm install ${name}\` in the project,` +
    ` or \`npm install -g ${name}\` for all functions.`;
  error.stack = error.stack?.replace(error.message, message);
  error.message = message;
  return true;
}

function addImportHooks(options = {}) {
  const data = { nodePath, sdkFolders, ...options };
  if (hasImportHooks && !data.bundle) return;
  hasImportHooks = true;
  if (Module.registerHooks) {
    hooks.initialize(data);
    Module.registerHooks({ resolve: hooks.resolveSync, ...(data.bundle && { load: hooks.load }) });
  } else {
    Module.register?.(pathToFileURL(require.resolve("./node_import_hooks.cjs")), { data });
  }
}

// Before Node 22.15, hooks need a thread, which is slow to start. They are then added only if
// there are packages that Node would not find, and code that may import them.
function addImportHooksIfNeeded(file) {
  if (Module.registerHooks) return addImportHooks();
  const searched = Module._nodeModulePaths(path.dirname(file));
  const hasSdk = (folder) => ["@aws-sdk", "aws-sdk"].some((n) => fs.existsSync(`${folder}/${n}`));
  const others = [...nodePath.filter(fs.existsSync), ...sdkFolders.filter(hasSdk)];
  if (others.every((folder) => folder === root || searched.includes(folder))) return;
  if (!file.endsWith("js") || isEsModule(file)) return addImportHooks();
  const compile = Module.prototype._compile;
  Module.prototype._compile = function (source, name, ...rest) {
    const isOwn = !name.includes("/node_modules/");
    if (isOwn && /\bimport\s*\(|^import\b/m.test(source)) addImportHooks();
    return compile.call(this, source, name, ...rest);
  };
}

function isEsModule(file) {
  if (/\.[cm][jt]s$/.test(file)) return /\.m[jt]s$/.test(file);
  const manifest = Module._nodeModulePaths(path.dirname(file))
    .map((folder) => path.join(folder, "..", "package.json"))
    .find(fs.existsSync);
  try {
    return manifest !== undefined && require(manifest).type === "module";
  } catch {
    return false; // Node names the mistake when it loads the file.
  }
}

async function importFile(file) {
  try {
    return await import(pathToFileURL(file));
  } catch (error) {
    const name = /^Cannot find package '([^']+)'/.exec(error?.message)?.[1];
    const isInRoot = name && ["", ".js"].some((end) => fs.existsSync(path.join(root, name + end)));
    if (hasImportHooks || !isInRoot) throw error;
    addImportHooks({ isRetry: true });
    return import(pathToFileURL(file));
  }
}

async function loadFile(file) {
  if (isEsModule(file)) return importFile(file);
  try {
    return require(file);
  } catch (error) {
    // Node can tell an ES module by its syntax, but cannot require every one.
    const needsImport = ["ERR_REQUIRE_ASYNC_MODULE", "ERR_MODULE_NOT_FOUND"].includes(error?.code);
    if (needsImport) return importFile(file);
    throw error;
  }
}

async function loadModule(name, projectFolders) {
  const base = path.resolve(root, name);
  const endings = [...JAVASCRIPT, ...TYPESCRIPT];
  const candidates = [base, `${base}/index`].flatMap((stem) => endings.map((end) => stem + end));
  const found = candidates.find(fs.existsSync) ?? require.resolve(name, { paths: [root] });
  const file = fs.realpathSync(found);
  if (TYPESCRIPT.includes(path.extname(file))) {
    const loader = { addImportHooks, addImportHooksIfNeeded, isEsModule, loadFile };
    return require("./node_typescript.cjs").loadTypeScript(file, projectFolders, loader);
  }
  addImportHooksIfNeeded(file);
  return loadFile(file);
}

async function loadHandler(name, { project_folders, global_folders }) {
  if (name.includes("..")) {
    const advice = "Use absolute paths when specifying root directories in handler names.";
    throw fault("MalformedHandlerName", `'${name}' is not a valid handler name. ${advice}`);
  }
  const [file, ...keys] = path.basename(name).split(".");
  if (!keys.length) throw fault("MalformedHandlerName", "Bad handler");
  const besideNode = path.resolve(process.execPath, "../../lib/node_modules");
  sdkFolders = [...project_folders.flatMap(Module._nodeModulePaths), ...global_folders, besideNode];
  supplySdkToRequire();
  let exported;
  try {
    exported = await loadModule(path.join(path.dirname(name), file), project_folders);
  } catch (error) {
    if (error instanceof SyntaxError) throw fault("UserCodeSyntaxError", error);
    const isMissing = explainMissingSdk(error) || error?.code === "MODULE_NOT_FOUND";
    throw isMissing ? fault("ImportModuleError", error) : error;
  }
  const handler = keys.reduce((value, key) => value?.[key], exported);
  if (!handler) throw fault("HandlerNotFound", `${name} is undefined or not exported`);
  if (typeof handler !== "function") throw fault("HandlerNotFound", `${name} is not a function`);
  return handler;
}

module.exports = { explainMissingSdk, loadHandler };
