// Loads TypeScript with the project's esbuild, else its tsx, else Node's own type stripping.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const { isSdk, packageName } = require("./node_import_hooks.cjs");
const { fault } = require("./node_logs.cjs");

const INSTALL = "Run `npm install --save-dev esbuild` in the project.";

// Installed packages stay out of the bundle, so that starts are quick and native modules work.
function leavePackagesOut(file) {
  const searched = Module._nodeModulePaths(path.dirname(file));
  async function resolve(build, { path: specifier, kind, resolveDir, importer, pluginData }) {
    const name = packageName(specifier);
    if (pluginData || !name) return undefined;
    const found = await build.resolve(specifier, { kind, resolveDir, importer, pluginData: true });
    const isInstalled =
      found.path.includes("/node_modules/") &&
      !/\.[cm]?tsx?$/.test(found.path) &&
      (isSdk(name) || searched.some((folder) => fs.existsSync(path.join(folder, name))));
    // What is not found here may be in a layer, or be the SDK.
    return found.errors.length || isInstalled ? { path: specifier, external: true } : undefined;
  }
  const setup = (build) => build.onResolve({ filter: /^[^./]/ }, (asked) => resolve(build, asked));
  return { name: "packages", setup };
}

async function bundle(esbuild, file, format) {
  const { outputFiles } = await esbuild.build({
    entryPoints: [file],
    outfile: `${file}.js`, // Never written. The source map's paths are relative to it.
    write: false,
    bundle: true,
    format,
    platform: "node",
    target: `node${process.versions.node}`,
    sourcemap: "inline",
    sourcesContent: false,
    keepNames: true,
    nodePaths: [process.env.LAMBDA_TASK_ROOT],
    plugins: [leavePackagesOut(file)],
    logLevel: "silent",
    logOverride: { "empty-import-meta": "error" },
  });
  return { format, source: outputFiles[0].text };
}

function buildError(failure) {
  if (!failure.errors?.length) return failure;
  const [{ text, location }] = failure.errors;
  const place = location && `${location.file}:${location.line}:${location.column + 1}`;
  const message = place ? `${place}: ${text}` : text;
  const isMissing = text.startsWith("Could not resolve");
  const error = isMissing ? new Error(message) : new SyntaxError(message);
  error.stack = `${error}\n${location?.lineText ?? ""}`.trim();
  return isMissing ? fault("ImportModuleError", error) : error;
}

async function loadByEsbuild(esbuild, file, loader) {
  let format, source;
  try {
    // Only an ES module can have top-level await or import.meta.
    ({ format, source } = await (loader.isEsModule(file)
      ? bundle(esbuild, file, "esm")
      : bundle(esbuild, file, "cjs").catch(() => bundle(esbuild, file, "esm"))));
  } catch (failure) {
    throw buildError(failure);
  } finally {
    esbuild.stop?.();
  }
  if (format === "esm") {
    globalThis.require ??= Module.createRequire(file); // For CommonJS files in the bundle.
    const url = pathToFileURL(file).href;
    loader.addImportHooks({ bundle: { url, source } });
    return import(url);
  }
  if (source.includes("import(")) loader.addImportHooksIfNeeded(file);
  const compiled = new Module(file, module);
  compiled.filename = file;
  compiled.paths = Module._nodeModulePaths(path.dirname(file));
  require.cache[file] = compiled; // Node keeps a source map only as long as its module.
  compiled._compile(source, file, "commonjs");
  return compiled.exports;
}

async function loadTypeScript(file, projectFolders, loader) {
  const folders = [path.dirname(file), ...projectFolders].flatMap(Module._nodeModulePaths);
  const installed = (name) => Module._findPath(name, folders);
  process.setSourceMapsEnabled(true);
  if (installed("esbuild")) return loadByEsbuild(require(installed("esbuild")), file, loader);
  loader.addImportHooksIfNeeded(file);
  if (installed("tsx")) {
    await import(pathToFileURL(installed("tsx"))); // As `node --import tsx` does.
    return loader.loadFile(file);
  }
  if (!process.features.typescript) {
    const problem = `${path.basename(file)} is TypeScript, which Node ${process.versions.node}`;
    const others = "tsx works too, and so does Node 22.18 or later.";
    throw fault("ImportModuleError", `${problem} cannot run by itself. ${INSTALL} ${others}`);
  }
  try {
    return await loader.loadFile(file);
  } catch (error) {
    // Node takes no enums, no `import` in a CommonJS package, and none without a file's ending.
    const isItsLimit = error instanceof SyntaxError || error?.code === "ERR_UNKNOWN_FILE_EXTENSION";
    if (isItsLimit || (error?.code === "ERR_MODULE_NOT_FOUND" && error.url)) {
      error.message += `. Node's type stripping runs only some TypeScript. ${INSTALL}`;
    }
    throw error;
  }
}

module.exports = { loadTypeScript };
