#!/usr/bin/env python3
"""How time and peak memory grow with ten times the work, for `run` and for `score`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BENCHES = Path(__file__).resolve().parent


def cost(*command: object) -> tuple[float, float]:
    """Seconds and peak MB of the whole process."""
    start = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * unit / 1e6


def requests(path: Path, count: int) -> Path:
    """No two are alike, and one in ten is a generation."""
    with path.open("w") as file:
        for index in range(count):
            ask = {"choices": [" even", " odd"]} if index % 10 else {"max_tokens": 3}
            print(json.dumps({"id": index, "context": f"{index} is"} | ask), file=file)
    return path


def show(work: str, small: tuple[float, float], large: tuple[float, float]) -> None:
    cells = [f"{a:.1f} to {b:.1f} | {b / a:.2f}x" for a, b in zip(small, large, strict=True)]
    print(f"| {work} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="+", help="a model; after --, also options for loading it")
    parser.add_argument("--items", type=int, default=0, help="digit matrices in the smaller run")
    parser.add_argument("--lines", type=int, default=0, help="requests in the smaller input")
    parser.add_argument("--corvid", type=Path, default=BENCHES.parent / "target/release/corvid")
    args = parser.parse_args()

    print("| Work | Seconds | Growth | Peak MB | Growth |\n| --- | --: | --: | --: | --: |")
    with tempfile.TemporaryDirectory() as scratch:
        if sizes := args.items and (args.items, 10 * args.items):
            run = [args.corvid, "run", "--task", "digit-matrices", "--model", *args.model]
            costs = [cost(*run, "--limit", size, "--out", f"{scratch}/{size}") for size in sizes]
            show("`run`, {:,} to {:,} items".format(*sizes), *costs)
        if sizes := args.lines and (args.lines, 10 * args.lines):
            score, path = [args.corvid, "score", "--model", *args.model], Path(scratch, "in.jsonl")
            costs = [cost(*score, requests(path, size)) for size in sizes]
            show("`score`, {:,} to {:,} lines".format(*sizes), *costs)


if __name__ == "__main__":
    main()
