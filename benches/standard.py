#!/usr/bin/env python3
"""Time Corvid and lm-evaluation-harness alternately on MMLU and HellaSwag, both in bf16.

Run it with the Python that tests/reference/prepare.sh makes. Neither side's time includes loading
the model or the data. It prints Markdown.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from rivals import BENCHES, output_of

SUBJECTS = ["mmlu_abstract_algebra", "mmlu_global_facts", "mmlu_medical_genetics"]
WORK = {
    "5-shot MMLU, three whole subjects": (SUBJECTS, ["--shots", "5"], 6),
    "HellaSwag, 300 items": (["hellaswag"], ["--limit", "300"], 2.5),
}


def time_corvid(args: argparse.Namespace, tasks: list[str], flags: list[str]) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = [args.corvid, "run", "--model", args.model, "--precision", "bf16", "--out", out]
        output_of(*command, "--task", ",".join(tasks), "--datasets", args.datasets, *flags)
        return float(json.loads(Path(out, "manifest.json").read_text())["launches"][0]["seconds"])


def time_harness(args: argparse.Namespace, tasks: list[str], flags: list[str]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, BENCHES.parent / "tests/reference/harness.py", scratch]
        command += ["--model", args.model, "--batch", args.batch, *flags, "--time", *tasks]
        return float(
            output_of(*command, environment={"CORVID_BENCHMARKS": args.datasets}).split()[-1]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=os.path.abspath, help="a folder as for --datasets")
    parser.add_argument("--corvid", default=BENCHES.parent / "target/release/corvid")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--batch", default="8", help="the harness's batch size")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print("| Work | Corvid, s | Harness, s | Ratio | Range | Target |")
    print("| --- | --: | --: | --: | --: | --: |")
    for name, (tasks, flags, target) in WORK.items():
        pairs = [
            (time_corvid(args, tasks, flags), time_harness(args, tasks, flags))
            for _ in range(args.rounds)
        ]
        ratios = [theirs / ours for ours, theirs in pairs]
        ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
        ratio, span = statistics.median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(
            f"| {name} | {ours:.1f} | {theirs:.1f} | {ratio:.2f}x | {span} | {target}x |",
            flush=True,
        )


if __name__ == "__main__":
    main()
