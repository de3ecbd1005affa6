import json
import shutil

import pytest

from keepq.services.lambda_.documents import Handler
from tests.services.lambda_.runtime.support import error, function_of, invoke, reply, write_files

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="needs Node")


@pytest.mark.parametrize(
    ("file", "handler", "source"),
    [
        ("app.js", "app.handler", "exports.handler = async (n) => n + 1"),
        (
            "app.mjs",
            "app.handler",
            "const one = await 1; export const handler = async n => n + one",
        ),
        (
            "app.cjs",
            "app.run",
            "exports.run = (n, _, done) => { setTimeout(done, 1, null, n + 1) }",
        ),
        ("app.js", "app.handler", "exports.handler = (n, context) => context.succeed(n + 1)"),
        ("app.js", "app.handler", "exports.handler = async (n, _, done) => done(null, n + 1)"),
        (
            "app.js",
            "app.handler",
            "exports.handler = awslambda.streamifyResponse(async (n, out) => { out.end(n + 1) })",
        ),
        ("lib/app.js", "lib/app.a.b", "module.exports = (() => ({a: {b: async n => n + 1}}))()"),
    ],
)
async def test_every_style_of_handler_runs_cold_and_warm(runner, written, file, handler, source):
    function = written(source, file, handler)
    assert [await reply(runner, function, n) for n in (1, 2)] == [2, 3]


@pytest.mark.parametrize(
    ("source", "error_type"),
    [
        ("require('missing-module')", "Runtime.ImportModuleError"),
        ("exports.handler = (", "Runtime.UserCodeSyntaxError"),
        ("exports.other = 1", "Runtime.HandlerNotFound"),
        ("exports.handler = async () => { throw new RangeError('no') }", "RangeError"),
        ("exports.handler = (e, c, done) => done('no')", "string"),
        ("exports.handler = () => { setTimeout(() => null.x, 1) }", "TypeError"),
        ("exports.handler = () => { Promise.reject(1) }", "Runtime.UnhandledPromiseRejection"),
        (
            "exports.handler = async () => { Promise.reject(1) }",
            "Runtime.UnhandledPromiseRejection",
        ),
        ("Promise.reject(1); exports.handler = async () => 1", "Runtime.UnhandledPromiseRejection"),
        ("exports.handler = async () => 1n", "Error"),
        ("exports.handler = () => new Promise(() => {})", "Runtime.ExitError"),
    ],
)
async def test_broken_code_fails_with_lambdas_type_each_time(runner, written, source, error_type):
    function = written(source, "app.js")
    assert [(await error(runner, function))["errorType"] for _ in range(2)] == [error_type] * 2


async def test_an_uploaded_handler_prints_its_context(runner, uploaded):
    source = "exports.handler = async (_, c) => console.log(c.awsRequestId, c.functionName)"
    result = await invoke(runner, uploaded("nodejs20.x", {"app.js": source}), request_id="r")
    assert result.payload == b"null"
    assert b"Z\tr\tINFO\tr work\n" in result.output_tail


LOGGING = """
exports.handler = async () => {
  console.debug("hidden");
  console.log({ a: 1 });
  console.warn("two\\n%s", "lines");
  throw Object.assign(new RangeError("no"), { code: 7 });
};
"""


async def records(runner, written, log_format):
    environment = {"AWS_LAMBDA_LOG_FORMAT": log_format, "AWS_LAMBDA_LOG_LEVEL": "info"}
    function = written(LOGGING, "app.js", environment=environment)
    tail = (await invoke(runner, function, request_id="r")).output_tail.decode()
    return [line for line in tail.split("\n") if "Z\tr\t" in line or '"timestamp"' in line]


async def test_text_records_have_lambdas_columns(runner, written):
    info, warning, failure = (r.split("\t")[2:] for r in await records(runner, written, "Text"))
    assert (info, warning) == (["INFO", "{ a: 1 }"], ["WARN", "two\rlines"])
    assert failure[:2] == ["ERROR", "Invoke Error "]
    assert failure[2].startswith('{"errorType":"RangeError","errorMessage":"no","code":7,"stack":[')


async def test_json_records_keep_a_lone_object(runner, written):
    info, warning, failure = map(json.loads, await records(runner, written, "JSON"))
    assert (info["level"], info["requestId"], info["message"]) == ("INFO", "r", {"a": 1})
    assert (warning["level"], warning["message"]) == ("WARN", "two\nlines")
    assert (failure["message"]["errorType"], failure["message"]["code"]) == ("RangeError", 7)


SDK = "@aws-sdk/client-made-up"
USES = {
    "require": ("app.js", "exports.handler = async () => require('{}').n"),
    "import": ("app.mjs", "import m from '{}'; export const handler = async () => m.n"),
    "import()": ("app.js", "exports.handler = async () => (await import('{}')).n"),
}


@pytest.mark.parametrize(
    ("use", "name"), [*((use, SDK) for use in USES), ("require", "lib/n"), ("import", "lib/n.js")]
)
async def test_the_global_sdk_and_the_codes_root_are_searched(
    runner, tmp_path, monkeypatch, use, name
):
    file, source = USES[use]
    module = f"npm/lib/node_modules/{SDK}/index.js" if name == SDK else "code/lib/n.js"
    write_files(tmp_path, {module: "exports.n = 7", f"code/{file}": source.format(name)})
    monkeypatch.setenv("NPM_CONFIG_PREFIX", str(tmp_path / "npm"))
    function = function_of(Handler("node", "app.handler", str(tmp_path / "code")))
    assert await reply(runner, function) == 7


@pytest.mark.parametrize("use", ["require", "import"])
async def test_a_missing_sdk_gives_the_command_that_installs_it(runner, written, use):
    file, source = USES[use]
    failure = await error(runner, written(source.format(SDK), file))
    assert f"npm install {SDK}" in failure["errorMessage"]


async def test_typescript_without_a_compiler_names_one(runner, written):
    function = written("enum A { B }\nexport const handler = async () => A.B", "app.ts")
    assert "npm install --save-dev esbuild" in (await error(runner, function))["errorMessage"]
