// Reads each metric that COUNTED names, and compares it with what was counted.
import assert from "node:assert/strict";
import { CloudWatch, ResourceNotFound } from "@aws-sdk/client-cloudwatch";

const cloudwatch = new CloudWatch({ endpoint: process.env.ENDPOINT });
const StartTime = new Date(Math.floor(Date.now() / 60_000 - 30) * 60_000);
const EndTime = new Date(Date.now() + 60_000);

for (const [asked, expected] of Object.entries(JSON.parse(process.env.COUNTED))) {
  const [Namespace, MetricName, Name, Value, Stat] = asked.split(" ");
  const Metric = { Namespace, MetricName, Dimensions: [{ Name, Value }] };
  const MetricDataQueries = [{ Id: "m", MetricStat: { Metric, Stat, Period: 3600 } }];
  const reply = await cloudwatch.getMetricData({ MetricDataQueries, StartTime, EndTime });
  const [{ Values, Timestamps }] = reply.MetricDataResults;
  assert.deepEqual([Values, Timestamps], [[expected], [StartTime]], asked);
}

const state = { AlarmName: "none", StateValue: "OK", StateReason: "A test" };
await assert.rejects(cloudwatch.setAlarmState(state), ResourceNotFound);
