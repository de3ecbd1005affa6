import shutil

import pytest

from tests.services.lambda_.runtime.support import error, invoke, reply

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
        ("exports.handler = () => new Promise(() => {})", "Runtime.ExitError"),
    ],
)
async def test_broken_code_fails_with_lambdas_type_each_time(runner, written, source, error_type):
    function = written(source, "app.js")
    assert [(await error(runner, function))["errorType"] for _ in range(2)] == [error_type] * 2


async def test_an_uploaded_handler_prints_its_context(runner, uploaded):
    source = "exports.handler = async (_, c) => console.log(c.awsRequestId, c.functionName)"
    result = await invoke(runner, uploaded("nodejs20.x", {"app.js": source}), request_id="r")
    assert (result.payload, result.output_tail) == (b"null", b"r work\n")
