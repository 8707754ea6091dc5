#!/usr/bin/env python3
"""Time Corvid and its peers in turn on the standard workloads, and print a Markdown table.

Run `benches/peers/setup.sh FOLDER` first. Model load is left out on both sides.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

BENCHES = Path(__file__).resolve().parent
MODEL = "HuggingFaceTB/SmolLM2-135M"
DEFAULT_CELLS = [
    *(
        f"llama.cpp/{workload}/{precision}"
        for workload in ("mc", "gen")
        for precision in ("f32", "f16", "bf16", "q8_0", "q4_0")
    ),
    "lm-eval/mc/bf16",
]


@dataclass(frozen=True)
class Cell:
    peer: str
    workload: str
    precision: str


@dataclass(frozen=True)
class Timing:
    seconds: float
    bytes_beyond_weights: int


def time_corvid(args: argparse.Namespace, cell: Cell, workload: Path) -> Timing:
    stats_path = workload.with_name("stats.json")
    command = [args.corvid, "score", workload, "--model", MODEL, "--stats", stats_path]
    command += ["--precision", cell.precision, "--threads", str(args.threads)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        log = process.stderr.read().decode() if process.stderr else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"corvid failed:\n{log}")
    stats = json.loads(stats_path.read_text())
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Timing(stats["seconds"], peak - stats["weight_bytes"])


def time_peer(args: argparse.Namespace, cell: Cell, workload: Path) -> float:
    gguf = args.peers / "gguf" / f"{MODEL.split('/')[1]}-{cell.precision.upper()}.gguf"
    command = [args.peers / "venv/bin/python", BENCHES / "peers/time_peer.py", cell.peer, workload]
    command += ["--model", gguf if cell.peer == "llama.cpp" else MODEL]
    command += ["--precision", cell.precision, "--threads", str(args.threads)]
    command += ["--bin-dir", args.peers / "build/bin"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{cell.peer} failed:\n{done.stderr}")
    return float(json.loads(done.stdout.splitlines()[-1])["seconds"])


def measure(args: argparse.Namespace, cell: Cell) -> str:
    """One row of the table."""
    lines = (
        (BENCHES / "workloads" / f"{cell.workload}.jsonl").read_text().splitlines()[: args.limit]
    )
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        workload = Path(folder, f"{cell.workload}.jsonl")
        workload.write_text("\n".join(lines) + "\n")
        for _ in range(args.rounds):
            ours.append(time_corvid(args, cell, workload))
            theirs.append(time_peer(args, cell, workload))
    ratios = [peer / own.seconds for own, peer in zip(ours, theirs, strict=True)]
    columns = [
        f"{cell.workload}, {len(lines)} items",
        cell.precision,
        cell.peer,
        f"{statistics.median(own.seconds for own in ours):.2f}",
        f"{statistics.median(theirs):.2f}",
        f"**{statistics.median(ratios):.2f}x** ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{max(own.bytes_beyond_weights for own in ours) / 1e6:.0f}",
    ]
    return f"| {' | '.join(columns)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="the folder given to setup.sh")
    parser.add_argument("cells", nargs="*", help="such as llama.cpp/mc/bf16 (default: all)")
    parser.add_argument("--corvid", type=Path, default=BENCHES.parent / "target/release/corvid")
    parser.add_argument("--rounds", type=int, default=5, help="pairs of runs for each row")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--limit", type=int, help="use only the first LIMIT items")
    args = parser.parse_intermixed_args()

    print(
        "| Work | Precision | Peer | Corvid, s | Peer, s | Ratio (range) | Peak over weights, MB |"
    )
    print("| --- | --- | --- | --: | --: | --- | --: |")
    for cell in args.cells or DEFAULT_CELLS:
        print(measure(args, Cell(*cell.split("/"))), flush=True)


if __name__ == "__main__":
    main()
