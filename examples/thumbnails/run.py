"""Make thumbnails from a queue. A corrupt image becomes a dead letter, and is then repaired."""

import argparse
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
    "valley.png": ((-0.80, 0.05, -0.68, 0.14), "turquoise"),
    "antenna.webp": ((-1.82, -0.045, -1.70, 0.045), "orchid"),
    "branches.jpg": ((-0.26, 0.86, 0.06, 1.10), "tomato"),
}
CORRUPT = "branches.jpg"


def paint(folder: Path) -> None:
    for name, (region, colour) in PICTURES.items():
        grey = Image.effect_mandelbrot((1200, 900), region, 100)
        ImageOps.colorize(grey, "midnightblue", "white", mid=colour, midpoint=80).save(
            folder / name
        )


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


def show_thumbnails(folder: Path) -> None:
    for name in PICTURES:
        if (folder / name).exists():
            with Image.open(folder / name) as image:
                print(f"  {name}: {image.width} x {image.height}")
        else:
            print(f"  {name}: no thumbnail")


def show_dead_letter(message: dict) -> None:
    name, error = Path(json.loads(message["Body"])["image"]).name, message["LastError"]
    print(f"\n{name} is in the dead-letter queue, with its exception:")
    for frame in error["StackTrace"]:
        print(textwrap.indent(frame.rstrip(), "  "))
    print(f"  {error['Type']}: {error['Message']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=HERE / "output", help="where images go")
    output = parser.parse_args().output.resolve()
    images, thumbnails = output / "images", output / "thumbnails"
    images.mkdir(parents=True, exist_ok=True)
    thumbnails.mkdir(exist_ok=True)
    paint(images)
    intact = (images / CORRUPT).read_bytes()
    (images / CORRUPT).write_bytes(intact[: len(intact) // 2])

    with Server(config=HERE / "keepq.toml") as server:
        print(f"Sending {len(PICTURES)} images, of which {CORRUPT} is cut short:")
        for name in PICTURES:
            (thumbnails / name).unlink(missing_ok=True)  # An earlier run's.
            job = {"image": str(images / name), "thumbnail": str(thumbnails / name)}
            keepq(server, "send", "photos", json.dumps(job))
        wait_until(lambda: not keepq(server, "peek", "photos"))
        show_thumbnails(thumbnails)
        for message in keepq(server, "peek", "photos-dead"):
            show_dead_letter(message)

        print(f"\nRepairing {CORRUPT} and redriving it:")
        (images / CORRUPT).write_bytes(intact)
        keepq(server, "redrive", "photos-dead", "--contains", CORRUPT)
        wait_until(lambda: not keepq(server, "peek", "photos"))
        show_thumbnails(thumbnails)
    print(f"\nThe thumbnails are in {thumbnails}")


if __name__ == "__main__":
    main()
