"""One table of Node handlers, run by our loop and by AWS's own."""

import json
import re

import pytest

from keepq.base.clock import Clock
from keepq.base.limits import Limits
from keepq.services.lambda_.documents import Command, Handler
from tests.clients.support import INSTALLED
from tests.services.lambda_.runtime.support import (
    SERVER_URL,
    function_of,
    invoke,
    runner_of,
    write_files,
)

CLIENT = INSTALLED / "node/node_modules/aws-lambda-ric/dist/index.mjs"
# Its native part takes minutes to build, and only carries the requests. So curl does that here.
START_CLIENT = """
process.env.AWS_LAMBDA_NODEJS_USE_ALTERNATIVE_CLIENT_1 = "true";
const api = `http://${process.env.AWS_LAMBDA_RUNTIME_API}/2018-06-01/runtime/invocation`;
const post = (route) => (id, input) =>
  child_process.execFileSync("curl", ["-s", "-d", "@-", `${api}/${id}/${route}`], { input });
const native = { done: post("response"), error: post("error") };
const Module = require("node:module"), { _load } = Module;
Module._load = (name, ...rest) => (/rapid-client/.test(name) ? native : _load(name, ...rest));
import(process.argv[1])
  .then(({ run }) => run(process.cwd(), process.argv[2]))
  .catch((error) => setImmediate(() => { throw error; }));
"""

SOURCE = """
class Declined extends Error {}
const circle = { name: "circle" };
circle.self = circle;
const fail = async (error) => { throw error; };
console.warn("loading");
exports.handler = (event, context, callback) => eval(event);
"""
REPLIES = [
    "undefined",
    "7",
    "Promise.resolve()",
    "Promise.resolve({ a: 'é☃', b: [NaN, undefined], c: new Date(0), d: Buffer.from('x') })",
    "Promise.resolve(1n)",
    "Promise.resolve(circle)",
    "callback(null, 1)",
    "callback(null, 1); callback(null, 2)",
    "callback(null, 1); setTimeout(() => console.log('still running'), 5); 0",
    "callback(null, 1); Promise.resolve(2)",
    "callback(null, 1); fail(new Error('late'))",
    "callback(null, 1); throw new Error('late')",
    "context.succeed(1); fail(new Error('late'))",
    "context.callbackWaitsForEmptyEventLoop = false; callback(null, 1)",
    "context.done(null, 1)",
    "context.fail()",
    "callback('text')",
    "throw new RangeError('at once')",
    "fail(new Declined('é\\ntwo'))",
    "fail(new Error())",
    "fail(Object.assign(new Error('no', { cause: 1 }), { name: 'Mine', code: 7 }))",
    "fail(Object.assign(new Error('no'), { circle }))",
    "fail({ name: 'Like', message: 'an error', stack: 'a\\nb' })",
    "fail({ a: 1 })",
    "fail(0)",
    "fail(null)",
    "Promise.resolve([Object.keys(context).sort(), context.clientContext, context.functionName])",
    "setTimeout(() => null.x); 0",
    "Promise.reject(new Declined('unawaited')); new Promise((done) => setTimeout(done, 500))",
]
LOGS = [
    "for (const level of ['trace', 'debug', 'log', 'warn', 'fatal']) console[level](level)",
    "console.log(); console.log({ a: 1n }); console.log(circle); console.log('%d\\n%s', 1, 'é')",
    "console.error(new Declined('alone')); console.error('with', new Declined('text'))",
    "fail(new Declined('no'))",
    "fail('text')",
]


def comparable(printed):
    text = re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME", printed.decode())
    text = re.sub(r"(?m)^(START|END|REPORT|INIT_START|\{\"time\")\b.*\n", "", text)
    # Frames and paths outside the handler are in each client's own files.
    text = re.sub(r',"(    at |Require stack:|- /)[^"]*"|(\r|\\n)    at [^\r\n"]*', "", text)
    return re.sub(r'\\nRequire stack:[^"]*', "", text)


@pytest.fixture
async def both(tmp_path):
    runner = runner_of(Clock(), Limits())
    runner.start(SERVER_URL)

    async def both(handler, events, variables):
        theirs = Command(("node", "-e", START_CLIENT, str(CLIENT), handler), str(tmp_path))
        options = {"request_id": "r", "client_context": json.dumps({"custom": {"k": 1}})}
        outcomes = []
        for code in (Handler("node", handler, str(tmp_path)), theirs):
            function = function_of(code, environment=variables | {"NODE_PATH": str(tmp_path)})
            results = {event: await invoke(runner, function, event, **options) for event in events}
            outcomes.append(
                {
                    event: (each.status, comparable(each.payload), comparable(each.output_tail))
                    for event, each in results.items()
                }
            )
        return outcomes

    yield both
    await runner.stop()


@pytest.mark.parametrize(("log_format", "level"), [("Text", ""), ("JSON", "debug")])
async def test_replies_errors_and_log_records_are_the_same(both, tmp_path, log_format, level):
    write_files(tmp_path, {"app.js": SOURCE})
    variables = {"AWS_LAMBDA_LOG_FORMAT": log_format, "AWS_LAMBDA_LOG_LEVEL": level}
    ours, theirs = await both("app.handler", [*LOGS, *REPLIES], variables)
    assert "loading" in ours[LOGS[0]][2]
    assert ours == theirs


@pytest.mark.parametrize(
    ("handler", "files"),
    [
        ("app.handler", {}),
        ("app", {}),
        ("../app.handler", {}),
        ("app.handler", {"app.js": "require('missing')"}),
        ("app.handler", {"app.js": "throw new RangeError('no')"}),
        ("app.handler", {"app.js": "exports.handler = 1"}),
        ("app.handler", {"app.mjs": "export default { handler: async () => 1 }"}),
        ("app.handler", {"app": "exports.handler = async () => 1"}),
        ("app.handler", {"app/index.js": "exports.handler = async () => 1"}),
        (
            "app.handler",
            {"app/package.json": '{"main": "a.js"}', "app/a.js": "exports.handler = async () => 1"},
        ),
        ("app.handler", {"node_modules/app/index.js": "exports.handler = async () => 1"}),
    ],
)
async def test_modules_are_found_or_refused_alike(both, tmp_path, handler, files):
    write_files(tmp_path, files)
    ours, theirs = await both(handler, [""], {})
    assert ours == theirs


async def test_a_syntax_error_is_the_same_but_also_shows_its_place(both, tmp_path):
    write_files(tmp_path, {"app.js": "exports.handler = ("})
    ours, theirs = (json.loads(each[""][1]) for each in await both("app.handler", [""], {}))
    assert ours["trace"][:2] == [*theirs["trace"], f"{tmp_path}/app.js:1"]
    assert ours | {"trace": []} == theirs | {"trace": []}
