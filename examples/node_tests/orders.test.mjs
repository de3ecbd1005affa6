import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { after, beforeEach, test } from "node:test";

// Unlike `serve`, `dev` shows handlers' output and errors among the tests' own.
const server = spawn("keepq", ["dev", "--ephemeral", "--test-controls", "--port", "0"], {
  cwd: new URL(".", import.meta.url),
  stdio: ["ignore", "pipe", "inherit"],
});
const [ready] = await once(createInterface(server.stdout), "line");
const endpoint = ready.replace("keepq ready on ", "");

async function post(path, body = {}, headers = {}) {
  const reply = await fetch(endpoint + path, { method: "POST", headers, body: JSON.stringify(body) });
  const document = await reply.json();
  assert.ok(reply.ok, document.message);
  return document;
}

const control = (name, body) => post(`/_keepq/test/${name}`, body);
// So that the example needs no packages. In your project, give `endpoint` to an SQSClient.
const sqs = (action, body) =>
  post("/", body, {
    "content-type": "application/x-amz-json-1.0",
    "x-amz-target": `AmazonSQS.${action}`,
  });

async function countIn(QueueUrl) {
  const names = ["", "NotVisible", "Delayed"].map((state) => `ApproximateNumberOfMessages${state}`);
  const { Attributes } = await sqs("GetQueueAttributes", { QueueUrl, AttributeNames: names });
  return names.reduce((sum, name) => sum + Number(Attributes[name]), 0);
}

beforeEach(() => control("reset"));
after(() => server.kill());

test("an order that cannot be read is dead-lettered after two tries", async () => {
  await sqs("SendMessage", { QueueUrl: "orders", MessageBody: "not JSON" });
  for (let tries = 0; tries < 2; tries++) {
    await control("wait-until-idle");
    await control("advance", { seconds: 60 });
  }
  await control("wait-until-idle");
  assert.equal(await countIn("orders-dead"), 1);
});

test("a delayed order is fulfilled after 15 minutes", async () => {
  await sqs("SendMessage", { QueueUrl: "orders", MessageBody: '{"item": "tea"}', DelaySeconds: 900 });
  await control("advance", { seconds: 900 });
  await control("wait-until-idle");
  assert.equal(await countIn("orders"), 0);
  assert.equal(await countIn("orders-dead"), 0);
});
