"""Make thumbnails of uploads. A corrupt picture becomes a dead letter, and is then repaired."""

import argparse
import io
import json
import os
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable
from pathlib import Path

from PIL import Image, ImageOps

from keepq.testing import Server

HERE = Path(__file__).parent
PATIENCE_S = 60
# A region of the Mandelbrot set and a colour for each picture.
PICTURES = {
    "whole.jpg": ((-2.2, -1.2, 1.0, 1.2), "gold"),
    "valley.jpg": ((-0.80, 0.05, -0.68, 0.14), "turquoise"),
    "antenna.jpg": ((-1.82, -0.045, -1.70, 0.045), "orchid"),
    "branches.jpg": ((-0.26, 0.86, 0.06, 1.10), "tomato"),
}
CORRUPT = "branches.jpg"


def paint(name: str) -> bytes:
    (region, colour), jpeg = PICTURES[name], io.BytesIO()
    grey = Image.effect_mandelbrot((1200, 900), region, 100)
    ImageOps.colorize(grey, "midnightblue", "white", mid=colour, midpoint=80).save(jpeg, "JPEG")
    return jpeg.getvalue()


def keepq(server: Server, *arguments: str) -> list[dict]:
    """Run a command against the server, and return its rows."""
    command = [sys.executable, "-m", "keepq", *arguments, "--endpoint", server.url, "--json"]
    dummy_key = {"AWS_ACCESS_KEY_ID": "example", "AWS_SECRET_ACCESS_KEY": "example"}
    finished = subprocess.run(command, env=os.environ | dummy_key, capture_output=True, text=True)
    if finished.returncode != 0:
        sys.exit(finished.stderr)
    return [json.loads(line) for line in finished.stdout.splitlines()]


def wait_until(done: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not done():
        if time.monotonic() > deadline:
            sys.exit(f"The queue was not empty after {PATIENCE_S} seconds.")
        time.sleep(0.1)


def show_thumbnails(s3, folder: Path) -> None:
    made = [each["Key"] for each in s3.list_objects_v2(Bucket="thumbnails").get("Contents", [])]
    for name in PICTURES:
        if name in made:
            s3.download_file("thumbnails", name, folder / name)
            with Image.open(folder / name) as image:
                print(f"  {name}: {image.width} x {image.height}")
        else:
            print(f"  {name}: no thumbnail")


def show_dead_letter(message: dict) -> None:
    [record], error = json.loads(message["Body"])["Records"], message["LastError"]
    name = record["s3"]["object"]["key"]
    print(f"\n{name} is in the dead-letter queue, with its exception:")
    for frame in error["StackTrace"]:
        print(textwrap.indent(frame.rstrip(), "  "))
    print(f"  {error['Type']}: {error['Message']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=HERE / "output", help="where images go")
    thumbnails = parser.parse_args().output.resolve() / "thumbnails"
    thumbnails.mkdir(parents=True, exist_ok=True)
    pictures = {name: paint(name) for name in PICTURES}

    with Server(config=HERE / "keepq.toml") as server:
        s3 = server.client("s3")
        print(f"Uploading {len(pictures)} pictures, of which {CORRUPT} is cut short:")
        for name, jpeg in pictures.items():
            body = jpeg[: len(jpeg) // 2] if name == CORRUPT else jpeg
            s3.put_object(Bucket="photos", Key=name, Body=body)
        wait_until(lambda: not keepq(server, "peek", "uploads"))
        show_thumbnails(s3, thumbnails)
        for message in keepq(server, "peek", "uploads-dead"):
            show_dead_letter(message)

        print(f"\nRepairing {CORRUPT} and redriving it:")
        s3.put_object(Bucket="photos", Key=CORRUPT, Body=pictures[CORRUPT])
        keepq(server, "redrive", "uploads-dead", "--contains", CORRUPT)
        wait_until(lambda: not keepq(server, "peek", "uploads"))
        show_thumbnails(s3, thumbnails)
    print(f"\nThe thumbnails are in {thumbnails}")


if __name__ == "__main__":
    main()
