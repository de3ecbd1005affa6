import json

import pytest

from tests.clients.support import INSTALLED, KEY_ID, SECRET
from tests.services.lambda_.runtime.support import write_files
from tests.support.functions import invoke

APP = """
import { BatchProcessor, EventType, processPartialResponse } from "@aws-lambda-powertools/batch";
import { Logger } from "@aws-lambda-powertools/logger";
import { ListQueuesCommand, SQSClient } from "@aws-sdk/client-sqs";
import { check } from "./lib/check";

const processor = new BatchProcessor(EventType.SQS);
export const handler = async (event: any, context: any) => {
  if (!event.Records) check(event);
  new Logger().addContext(context);
  await new SQSClient({}).send(new ListQueuesCommand({}));
  return processPartialResponse(event, check, processor, { context });
};
"""
CHECK = """enum Body { Bad = "bad" }
interface Message { body: string }
export function check(message: Message): void {
  if (message.body === Body.Bad) throw new RangeError("no");
}
"""


@pytest.fixture
def config_file(tmp_path, tool, kind):
    project = tmp_path / "project"
    manifest = json.dumps({"type": kind})
    write_files(project, {"app.ts": APP, "lib/check.ts": CHECK, "package.json": manifest})
    (project / "node_modules").mkdir()
    for name in (tool, "@aws-sdk", "@aws-lambda-powertools"):
        (project / "node_modules" / name).symlink_to(INSTALLED / "node/node_modules" / name)
    code = json.dumps(str(project))
    return f'[functions.f]\nhandler = "app.handler"\nruntime = "node"\ntimeout = 30\ncode = {code}'


@pytest.mark.parametrize("kind", ["commonjs", "module"])
@pytest.mark.parametrize("tool", ["esbuild", "tsx"])
def test_a_powertools_handler_runs_and_its_trace_points_into_the_source(server):
    client = server.client("lambda", aws_access_key_id=KEY_ID, aws_secret_access_key=SECRET)
    records = [{"messageId": body, "body": body} for body in ("good", "bad")]
    reply = invoke(client, {"Records": records})["Payload"]
    assert reply == {"batchItemFailures": [{"itemIdentifier": "bad"}]}
    assert "lib/check.ts:4:" in invoke(client, {"body": "bad"})["Payload"]["trace"][1]
