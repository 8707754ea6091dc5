#!/usr/bin/env python3
"""Time Corvid and lm-evaluation-harness alternately on MMLU and HellaSwag, both in bf16.

Run it with the Python that tests/reference/prepare.sh makes. Neither side's time includes loading
the model or the data. It prints Markdown.

With --backend, both sides are the harness: on its own backend, and on Corvid's, which must be
installed. Their times then include all of the evaluation but loading the model and listing tasks.
"""

import argparse
import json
import os
import runpy
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from rivals import BENCHES, output_of

RECORDER = BENCHES.parent / "tests/reference/harness.py"
SUBJECTS = ["mmlu_abstract_algebra", "mmlu_global_facts", "mmlu_medical_genetics"]
WORK = {
    "5-shot MMLU, three whole subjects": (SUBJECTS, ["--shots", "5"]),
    "HellaSwag, 300 items": (["hellaswag"], ["--limit", "300"]),
}


def time_corvid(args: argparse.Namespace, tasks: list[str], flags: list[str]) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = [args.corvid, "run", "--model", args.model, "--precision", "bf16", "--out", out]
        output_of(*command, "--task", ",".join(tasks), "--datasets", args.datasets, *flags)
        return float(json.loads(Path(out, "manifest.json").read_text())["launches"][0]["seconds"])


def time_harness(args: argparse.Namespace, tasks: list[str], flags: list[str]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, RECORDER, scratch]
        command += ["--model", args.model, "--batch", args.batch, *flags, "--time", *tasks]
        return float(
            output_of(*command, environment={"CORVID_BENCHMARKS": args.datasets}).split()[-1]
        )


def time_backends(args: argparse.Namespace) -> list[tuple[float, float]]:
    import lm_eval

    from corvid.harness import CorvidLM

    recorder, manager = runpy.run_path(str(RECORDER)), lm_eval.tasks.TaskManager()
    dtype = {"f32": "float32", "bf16": "bfloat16"}[args.backend]
    ours = CorvidLM(args.model, precision=args.backend)
    theirs = recorder["load"](args.model, dtype, int(args.batch))

    def seconds(model: Any) -> float:
        start = time.perf_counter()
        done = lm_eval.simple_evaluate(
            model, tasks=SUBJECTS[:1], num_fewshot=5, bootstrap_iters=0, task_manager=manager
        )
        spent, accuracy = time.perf_counter() - start, done["results"][SUBJECTS[0]]["acc,none"]
        print(f"{type(model).__name__}: {accuracy} in {spent:.1f} s", file=sys.stderr)
        return spent

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CORVID_BENCHMARKS"] = args.datasets
        recorder["copy_datasets"](Path(scratch, "datasets"))
        recorder["serve_from"](Path(scratch, "datasets"))
        # Otherwise the first side alone would pay for reading the data.
        manager.load(SUBJECTS[:1])
        return [(seconds(ours), seconds(theirs)) for _ in range(args.rounds)]


def print_row(name: str, pairs: list[tuple[float, float]]) -> None:
    ratios = [theirs / ours for ours, theirs in pairs]
    ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratio, span = statistics.median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"| {name} | {ours:.1f} | {theirs:.1f} | {ratio:.2f}x | {span} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=os.path.abspath, help="a folder as for --datasets")
    parser.add_argument("--corvid", default=BENCHES.parent / "target/release/corvid")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--batch", default="8", help="the harness's batch size")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--backend", choices=["f32", "bf16"], help="the precision of both backends")
    args = parser.parse_args()
    print("| Work | Corvid, s | Harness, s | Ratio | Range |")
    print("| --- | --: | --: | --: | --: |")
    if args.backend:
        print_row(f"5-shot {SUBJECTS[0]} at {args.backend}, by backend", time_backends(args))
        return
    for name, (tasks, flags) in WORK.items():
        pairs = [
            (time_corvid(args, tasks, flags), time_harness(args, tasks, flags))
            for _ in range(args.rounds)
        ]
        print_row(name, pairs)


if __name__ == "__main__":
    main()
