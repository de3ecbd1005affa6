// `keepq exec` preloads this. Version 2 of the AWS SDK, which Serverless 3 uses, ignores
// AWS_ENDPOINT_URL and would call Amazon.
"use strict";

const Module = require("node:module");

const load = Module._load;
const configured = new WeakSet();

Module._load = function (name, ...rest) {
  const loaded = load.call(this, name, ...rest);
  if (/^aws-sdk($|\/)/.test(name)) {
    const { config } = load.call(this, "aws-sdk/global", ...rest);
    if (!configured.has(config)) {
      configured.add(config);
      config.update({ endpoint: process.env.AWS_ENDPOINT_URL, s3ForcePathStyle: true }, true);
    }
  }
  return loaded;
};
