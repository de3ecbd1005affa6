"""Whether a stack applies in proportion to its size, and costs a server without one nothing."""

import argparse
import logging
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.declarations import GROWTH, compare
from benchmarks.support import ACCOUNT, Report, positive, run
from keepq.testing import Server

ROUNDS = 5
RESOURCES_OF_A_PART = 5
ENGINE = ("keepq.services.cloudformation", "keepq.declarations.templates", "yaml", "samtranslator")


def template(resources: int, timeout_s: int) -> str:
    parts = (
        f"""
  Dead{n}: {{Type: AWS::SQS::Queue}}
  Table{n}: {{Type: AWS::DynamoDB::Table}}
  Jobs{n}:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: {timeout_s}
      RedrivePolicy: {{deadLetterTargetArn: !GetAtt Dead{n}.Arn, maxReceiveCount: 3}}
  Worker{n}:
    Type: AWS::Lambda::Function
    Properties:
      Runtime: python3.12
      Handler: app.handler
      Code: .
      Timeout: {timeout_s}
      Role: arn:aws:iam::{ACCOUNT}:role/worker
      Environment: {{Variables: {{TABLE: !Ref Table{n}}}}}
  Mapping{n}:
    Type: AWS::Lambda::EventSourceMapping
    Properties: {{EventSourceArn: !GetAtt Jobs{n}.Arn, FunctionName: !Ref Worker{n}}}"""
        for n in range(resources // RESOURCES_OF_A_PART)
    )
    return "Resources:\n  First: {Type: AWS::SQS::Queue}" + "".join(parts)


def cpu_of_deploys_ms(path: Path, resources: int) -> dict[str, float]:
    """The best of some rounds. The server is a thread of this process."""
    steps = {
        "Creating": template(resources, 10),
        "Changing nothing": template(resources, 10),
        "Changing each queue and function": template(resources, 20),
        "Removing": template(0, 10),
    }
    times_ms: dict[str, list[float]] = {label: [] for label in steps}
    path.write_text(template(0, 10))
    with Server(template=path) as server:
        for label, text in [*steps.items()] * ROUNDS:
            path.write_text(text)
            before_s = time.process_time()
            server.reload()
            times_ms[label].append((time.process_time() - before_s) * 1000)
            server.wait_until_idle()
    return {label: min(each) for label, each in times_ms.items()}


def modules_of_a_plain_start() -> list[str]:
    code = "import sys, keepq.testing\nwith keepq.testing.Server(): print(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    logging.getLogger("keepq").setLevel(logging.ERROR)  # Each placeholder is a warning.
    most = options.resources
    report.heading(f"A stack of {most} resources against one of {most // GROWTH}, by CPU time")
    small, large = (cpu_of_deploys_ms(scratch / "template.yaml", n) for n in (most // GROWTH, most))
    for label in small:
        compare(report, label, small[label], large[label], GROWTH * 1.25, "ms")
    report.heading("A start without stacks, which is nearly all imports")
    loaded = sum(name.startswith(ENGINE) for name in modules_of_a_plain_start())
    report.at_most("Modules of the engine that it loads", loaded, 0, "", "")


def main() -> int:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resources", type=positive, default=500, help="default 500")
    return run(measure, parser)


if __name__ == "__main__":
    sys.exit(main())
