#!/usr/bin/env python3
"""Check Corvid on this machine's GPU, then time it beside transformers and llama.cpp.

Needs no network: the weights are random and each byte is a token. Prints Markdown. A peer that is
not installed, or that fails, is left out. Model load is not timed on any side.
"""

import argparse
import importlib.util
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shapes import SHAPES, Shape

BENCHES = Path(__file__).resolve().parent
STREAMS = [1, 64]
PROMPT, STEPS = 32, 128
# In bf16 on an H100, for the Llama-3.1-8B shape.
TARGETS = {"scoring": "25,000", "mc": "10x", "bandwidth": "60%"}

Request = dict[str, Any]


def output_of(command: list[Any]) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr[-4000:]}")
    return done.stdout


def write_requests(path: Path, requests: list[Request]) -> Path:
    path.write_text("".join(json.dumps(request) + "\n" for request in requests))
    return path


def time_corvid(args: argparse.Namespace, workload: Path, precision: str) -> Any:
    """The statistics of the median round. The workload lies in the model's folder."""
    stats = workload.with_name("stats.json")
    command = [args.corvid, "score", workload, "--model", workload.parent, "--random-weights"]
    command += ["--precision", precision, "--device", args.device, "--stats", stats]
    rounds = {}
    for _ in range(args.rounds):
        output_of(command)
        measured = json.loads(stats.read_text())
        rounds[measured["seconds"]] = measured
    return rounds[statistics.median_low(rounds)]


def time_transformers(args: argparse.Namespace, workload: Path) -> Any:
    if not all(importlib.util.find_spec(name) for name in ("torch", "transformers")):
        print("transformers is left out, since this Python lacks it or torch.\n")
        return {}
    command = [sys.executable, BENCHES / "peers/time_transformers.py", workload.parent, workload]
    command += ["--device", args.device, "--precision", args.precision, "--streams", *STREAMS]
    command += ["--prompt", PROMPT, "--steps", STEPS]
    return json.loads(output_of(command).splitlines()[-1])


def time_llama_cpp(args: argparse.Namespace, shape: Shape, folder: Path) -> dict[str, float]:
    """At Q4_K_M: the seconds of each decode, and tokens a second on long prompts."""
    names = ["llama-quantize", "llama-batched-bench"]
    quantize, bench = (shutil.which(name, path=args.llama_cpp) for name in names)
    if not (quantize and bench):
        print(f"llama.cpp is left out, since {' or '.join(names)} was not found.\n")
        return {}
    full, quantized = folder / "f16.gguf", folder / "q4_k_m.gguf"
    shape.write_gguf(full)
    output_of([quantize, full, quantized, "Q4_K_M"])
    full.unlink()

    def run(streams: int, prompt: int, steps: int) -> Any:
        command = [bench, "-m", quantized, "-ngl", 999, "-fa", "on", "-c", 16384, "-npl", streams]
        command += ["-npp", prompt, "-ntg", steps, "--output-format", "jsonl"]
        return json.loads(next(x for x in output_of(command).splitlines() if x.startswith("{")))

    results = {f"decode{streams}": run(streams, PROMPT, STEPS)["t"] for streams in STREAMS}
    return results | {"scoring": run(64, 128, 1)["speed_pp"]}


def unless_failed(name: str, time_peer: Callable[[], Any]) -> Any:
    """A peer that is too old, or built for another device, must not cost Corvid's figures."""
    try:
        return time_peer()
    except SystemExit as failure:
        print(failure, file=sys.stderr)
        print(f"{name} is left out, since it failed.\n")
        return {}


def measure(args: argparse.Namespace, name: str, folder: Path) -> None:
    shape = SHAPES[name]
    shape.write_config(folder)
    lines = (BENCHES / "workloads/mc.jsonl").read_text().splitlines()[: args.limit]
    items = [json.loads(line) for line in lines]
    mc = write_requests(folder / "mc.jsonl", items)
    # Enough distinct tokens to keep a large GPU busy for seconds.
    copies = [x | {"context": f"{copy}. {x['context']}"} for copy in range(16) for x in items]
    scoring = write_requests(folder / "scoring.jsonl", copies)

    print(f"\n## {name}\n")
    transformers = unless_failed("transformers", lambda: time_transformers(args, mc))
    llama_cpp = unless_failed("llama.cpp", lambda: time_llama_cpp(args, shape, folder))
    print("| Measure | Precision | Corvid | Peer | Ratio | Target on an H100 |")
    print("| --- | --- | --: | --: | --: | --: |")

    def row(label: str, precision: str, ours: float, peer: float | None, goal: str = "") -> None:
        peer_name = "llama.cpp" if precision == "q4_k_m" else "transformers"
        beside = [f"{peer_name} {peer:,.1f}", f"{ours / peer:.2f}x"] if peer else ["", ""]
        target = TARGETS.get(goal, "") if (name, precision) == ("llama-3.1-8b", "bf16") else ""
        cells = [label, precision, f"{ours:,.1f}", *beside, target]
        print(f"| {' | '.join(cells)} |", flush=True)

    def rate(count: int, seconds: float | None) -> float | None:
        return count / seconds if seconds else None

    for precision, peer in ((args.precision, transformers), ("q4_k_m", llama_cpp)):
        stats = time_corvid(args, scoring, precision)
        speed = stats["tokens_computed"] / stats["seconds"]
        row("Scoring, computed tokens/s", precision, speed, peer.get("scoring"), "scoring")
        speed = len(items) / time_corvid(args, mc, precision)["seconds"]
        row("mc.jsonl, items/s", precision, speed, rate(len(items), peer.get("mc")), "mc")
        for streams in STREAMS:
            # The first byte differs, so that the streams share nothing.
            prompts = [chr(ord("0") + stream) * PROMPT for stream in range(streams)]
            requests = [{"context": text, "stop": [], "max_tokens": STEPS} for text in prompts]
            stats = time_corvid(args, write_requests(folder / "gen.jsonl", requests), precision)
            if stats["tokens_computed"] < streams * (PROMPT + STEPS - 1):
                raise SystemExit("a generation ended early, so its speed would mean nothing")
            speed = streams * STEPS / stats["seconds"]
            theirs = rate(streams * STEPS, peer.get(f"decode{streams}"))
            row(f"Decode of {streams}, prompt included, new tokens/s", precision, speed, theirs)
            bandwidth = args.bandwidth * 1e9 if args.bandwidth else transformers.get("bytes_per_s")
            if streams == 1 and bandwidth and precision == args.precision:
                # A step reads every weight but the embeddings.
                table = shape.vocabulary * shape.width * (4 if precision == "f32" else 2)
                share = 100 * speed * (stats["weight_bytes"] - table) / bandwidth
                label = f"Decode of 1, % of {bandwidth / 1e9:,.0f} GB/s"
                row(label, precision, share, None, "bandwidth")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corvid", type=Path, default=BENCHES.parent / "target/release/corvid")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N or metal")
    parser.add_argument("--precision", default="bf16", choices=["f32", "f16", "bf16"])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES)[:2])
    parser.add_argument("--rounds", type=int, default=3, help="runs of Corvid for each figure")
    parser.add_argument("--limit", type=int, help="use only the first LIMIT items of mc.jsonl")
    parser.add_argument("--llama-cpp", help="the folder of its programs (default: PATH)")
    parser.add_argument("--scratch", help="a folder with 22 GB free for llama.cpp's weights")
    parser.add_argument(
        "--bandwidth", type=float, help="the card's rated GB/s (default: that of a copy in torch)"
    )
    args = parser.parse_args()
    if not args.corvid.is_file():
        parser.error(f"{args.corvid} is missing; build it, or pass --corvid")

    print(f"```text\n{output_of([args.corvid, 'doctor', '--device', args.device])}```", flush=True)
    for name in args.shapes:
        with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
            measure(args, name, Path(folder))


if __name__ == "__main__":
    main()
