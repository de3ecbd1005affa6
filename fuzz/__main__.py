"""Runs targets under atheris, one process after another: python -m fuzz [--seconds N] [TARGET]"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

FINDINGS = Path(".venv/fuzz")
_HANG_S = 5
_NOT_PARSERS = ["keepq.auth", "keepq.services.lambda_", "keepq.telemetry"]


def fuzz_here(name: str, seconds: int) -> None:
    import atheris

    with atheris.instrument_imports(include=["keepq"], exclude=_NOT_PARSERS):
        from fuzz.targets import TARGETS

    corpus = FINDINGS / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(TARGETS[name].seeds):
        (corpus / f"seed-{number}").write_text(seed)
    flags = [f"-max_total_time={seconds}", f"-timeout={_HANG_S}", "-max_len=8192"]
    flags += ["-print_final_stats=1", f"-artifact_prefix={corpus}-"]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], TARGETS[name].run)
    atheris.Fuzz()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--seconds", type=int, default=30, help="for each target")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        fuzz_here(options.targets[0], options.seconds)
    from fuzz.targets import TARGETS

    failed = False
    for name in options.targets or TARGETS:
        command = [sys.executable, "-m", "fuzz", "--here", f"--seconds={options.seconds}", name]
        run = subprocess.run(command, capture_output=True, text=True, errors="replace")
        executions = re.search(r"number_of_executed_units: (\d+)", run.stderr)
        verdict = "FAILED" if run.returncode else "no findings"
        print(f"{name}: {executions[1] if executions else 0} executions, {verdict}", flush=True)
        if run.returncode:
            failed = True
            print(run.stdout[-3000:], run.stderr[-1000:], flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
