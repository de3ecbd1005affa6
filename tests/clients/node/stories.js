// Stories for @aws-sdk/client-sqs and sqs-consumer. The client checks the MD5 of each body.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import * as aws from "@aws-sdk/client-sqs";
import { Consumer } from "sqs-consumer";

const TEXT = 'a+b <c> & "ü" 😀\r\n';
const story = process.argv[2];
const sqs = new aws.SQS({ endpoint: process.env.ENDPOINT });
const { QueueUrl } = await sqs.createQueue({ QueueName: story });

/** Runs a consumer until it has deleted `count` messages. */
function consume(count, options) {
  const consumer = Consumer.create({ sqs, queueUrl: QueueUrl, waitTimeSeconds: 1, ...options });
  return new Promise((resolve, reject) => {
    consumer.on("error", reject);
    consumer.on("processing_error", reject);
    consumer.on("message_processed", () => --count || resolve());
    consumer.start();
  }).finally(() => consumer.stop());
}

async function assertEmpty() {
  const { Attributes } = await sqs.getQueueAttributes({ QueueUrl, AttributeNames: ["All"] });
  assert.equal(Attributes.ApproximateNumberOfMessages, "0");
  assert.equal(Attributes.ApproximateNumberOfMessagesNotVisible, "0");
}

function fails(call, type, code) {
  return assert.rejects(call, (error) => {
    assert.ok(error instanceof type, error);
    assert.equal(error.Code, code);
    return true;
  });
}

const stories = {
  async batches() {
    const Entries = Array.from({ length: 10 }, (_, n) => ({ Id: `m${n}`, MessageBody: n + TEXT }));
    assert.equal((await sqs.sendMessageBatch({ QueueUrl, Entries })).Successful.length, 10);
    const batches = [];
    await consume(10, {
      batchSize: 10,
      visibilityTimeout: 2,
      async handleMessageBatch(messages) {
        batches.push(messages.map((message) => message.Body));
        return batches.length === 1 ? messages.slice(1) : messages;
      },
    });
    assert.deepEqual(batches[0].toSorted(), Entries.map((entry) => entry.MessageBody));
    assert.deepEqual(batches.slice(1), [[batches[0][0]]]);
    await assertEmpty();
  },

  async heartbeats() {
    await sqs.sendMessage({ QueueUrl, MessageBody: TEXT });
    await consume(1, {
      visibilityTimeout: 3,
      heartbeatInterval: 1,
      async handleMessage(message) {
        await sleep(3000);
        const rival = await sqs.receiveMessage({ QueueUrl, WaitTimeSeconds: 2 });
        assert.equal(rival.Messages, undefined);
        return message;
      },
    });
    await assertEmpty();
  },

  async binaryAttributes() {
    const MessageAttributes = {
      blob: { DataType: "Binary.gif", BinaryValue: Uint8Array.of(0, 255, 128, 10, 251) },
      text: { DataType: "String", StringValue: TEXT },
    };
    await sqs.sendMessage({ QueueUrl, MessageBody: TEXT, MessageAttributes });
    await consume(1, {
      messageAttributeNames: ["All"],
      async handleMessage(message) {
        assert.deepEqual(message.MessageAttributes, MessageAttributes);
        return message;
      },
    });
  },

  async typedErrors() {
    await fails(
      sqs.getQueueUrl({ QueueName: "none" }),
      aws.QueueDoesNotExist,
      "AWS.SimpleQueueService.NonExistentQueue",
    );
    await fails(
      sqs.createQueue({ QueueName: story, Attributes: { DelaySeconds: "5" } }),
      aws.QueueNameExists,
      "QueueAlreadyExists",
    );
    await fails(
      sqs.deleteMessage({ QueueUrl, ReceiptHandle: "bad" }),
      aws.ReceiptHandleIsInvalid,
      "ReceiptHandleIsInvalid",
    );
  },
};

await stories[story]();
