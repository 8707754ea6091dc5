#!/usr/bin/env python3
"""Time Corvid in turn with the fastest peer for each kind of work, and print one table.

Run `benches/peers/setup.sh FOLDER` first. Where a row has several peers or settings, each gets one
trial, and the fastest runs the pairs. Each time is appended to the results file as it comes. The
same command continues a run that was cut off, and another build of Corvid keeps only the trials.
"""

import argparse
import hashlib
import json
import os
import platform
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from rivals import BENCHES, Corvid, OpenVino, Peers, ik_prefill_or_decode, output_of
from side_by_side import GRANITE, MODEL, Pair, cells

PEERS = LLAMA, IK, OPENVINO = "llama.cpp", "ik_llama.cpp", "OpenVINO"
SUBJECT = "world_religions"
HEADER = """| Work | Precision | Peer | Corvid, s | Peer, s | Result | Range | Pairs |
| --- | --- | --- | --: | --: | --: | --: | --: |"""

Timer = Callable[[], float]


@dataclass(frozen=True)
class Row:
    """The work is either tokens to prefill, tokens to decode, or a workload to score."""

    model: str
    precision: str
    peers: tuple[str, ...]
    prefill: int = 0
    decode: int = 0
    workload: str = ""

    def title(self) -> str:
        name = self.model.split("/")[1] if "/" in self.model else f"{self.model} shape"
        workloads = {"mc": "`mc.jsonl`", "mmlu": f"5-shot MMLU, 20 items of `{SUBJECT}`"}
        tokens = f"prefill {self.prefill:,}" if self.prefill else f"decode {self.decode}"
        return f"{name}, {workloads.get(self.workload, tokens)}"

    def gguf(self, peers: Peers) -> Path:
        if "/" in self.model:
            return peers.gguf(self.model, self.precision)
        return peers.random_gguf(self.model, self.precision)


# OpenVINO loads neither the random shapes nor Granite's experts, and only llama.cpp scores choices.
ROWS = {
    "1b-prefill-q4_k_m": Row("llama-3.2-1b", "q4_k_m", (IK,), prefill=256),
    "1b-prefill-q8_0": Row("llama-3.2-1b", "q8_0", (IK,), prefill=256),
    "1b-prefill-bf16": Row("llama-3.2-1b", "bf16", (IK,), prefill=256),
    "1b-decode": Row("llama-3.2-1b", "q4_k_m", (LLAMA, IK), decode=32),
    "135m-4096-q8_0": Row(MODEL, "q8_0", (IK, OPENVINO), prefill=4096),
    "135m-4096-bf16": Row(MODEL, "bf16", (IK,), prefill=4096),
    "135m-512": Row(MODEL, "q8_0", (IK, OPENVINO), prefill=512),
    "mc": Row(MODEL, "bf16", (LLAMA,), workload="mc"),
    "experts-prefill": Row(GRANITE, "q4_k_m", (LLAMA, IK), prefill=512),
    "experts-decode": Row(GRANITE, "q4_k_m", (LLAMA, IK), decode=32),
    "mmlu": Row("smollm2-1.7b", "q4_k_m", (LLAMA,), workload="mmlu"),
}


@dataclass(frozen=True)
class Results:
    """A file of JSON Lines, of which only those from this machine and thread count are read."""

    path: Path
    setting: dict[str, object]

    def add(self, **fields: object) -> None:
        print(json.dumps(fields), file=sys.stderr)
        with self.path.open("a") as file:
            file.write(json.dumps(self.setting | fields) + "\n")

    def find(self, **fields: object) -> list[dict[str, Any]]:
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        wanted = (self.setting | fields).items()
        return [found for found in map(json.loads, lines) if wanted <= found.items()]


@dataclass(frozen=True)
class Contest:
    corvid: Corvid
    peers: Peers
    ik: Path | None
    datasets: Path | None
    results: Results
    build: str

    def workload(self, name: str, stack: ExitStack) -> Path:
        if name == "mc":
            return BENCHES / "workloads/mc.jsonl"
        options: list[object] = [f"mmlu_{SUBJECT}", "--shots", 5, "--limit", 20]
        options += ["--datasets", self.datasets] if self.datasets else []
        lines = output_of(self.corvid.program, "tasks", "export", *options).splitlines()
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "mmlu.jsonl")
        with path.open("w") as file:
            for item in map(json.loads, lines):
                request = {key: item[key] for key in ("id", "context", "choices")}
                print(json.dumps(request), file=file)
        return path

    def timers(self, row: Row, stack: ExitStack) -> tuple[Timer, dict[str, Timer]]:
        """Ours, and one for each peer that can do the work, named with its setting."""
        gguf, sizes = row.gguf(self.peers), (row.prefill, row.decode)
        if row.workload:
            path = self.workload(row.workload, stack)
            ours = partial(self.corvid.score, path, "--model", gguf)
            return ours, {LLAMA: partial(self.peers.time, LLAMA, path, gguf)}
        openvino = cache(lambda: stack.enter_context(OpenVino.start(self.peers, gguf)))
        theirs: dict[str, Timer] = {
            LLAMA: lambda: self.peers.prefill_and_decode(*sizes, gguf)[0],
            OPENVINO: lambda: openvino().prefill_or_decode(*sizes),
        }
        if self.ik:
            options = ["-m", gguf, "-t", self.peers.threads, "-rtr"]
            ik = partial(ik_prefill_or_decode, self.ik, *sizes, *options)
            theirs |= {f"{IK} -rtr {repack}": partial(ik, repack) for repack in (0, 1)}
        return lambda: self.corvid.prefill_and_decode(*sizes, "--model", gguf)[0], theirs

    def fastest(self, name: str, timers: dict[str, Timer]) -> str:
        def trial(peer: str) -> float:
            if not self.results.find(row=name, peer=peer, kind="trial"):
                self.results.add(row=name, peer=peer, kind="trial", theirs=timers[peer]())
            return float(self.results.find(row=name, peer=peer, kind="trial")[-1]["theirs"])

        return min(timers, key=trial) if len(timers) > 1 else next(iter(timers))

    def line(self, name: str, peers: list[str] | None, rounds: int) -> str:
        row = ROWS[name]
        start = f"| {row.title()} | {row.precision} |"
        with ExitStack() as stack:
            ours, timers = self.timers(row, stack)
            timers = {key: timers[key] for key in timers if key.split()[0] in (peers or row.peers)}
            if not timers:
                return f"{start} none of those given | | | | | 0 |"
            peer = self.fastest(name, timers)
            key = {"row": name, "peer": peer, "kind": "pair", "build": self.build}
            for _ in range(len(self.results.find(**key)), rounds):
                self.results.add(**key, ours=ours(), theirs=timers[peer]())
        pairs: list[Pair] = [(own["ours"], own["theirs"]) for own in self.results.find(**key)]
        return f"{start} {peer} | {cells(pairs) if pairs else '| | |'} | {len(pairs)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder given to setup.sh")
    parser.add_argument("rows", nargs="*", help=f"among {', '.join(ROWS)}, or how they start")
    parser.add_argument("--ik", type=Path, help="the folder of ik_llama.cpp's programs")
    parser.add_argument(
        "--peer", action="append", choices=PEERS, help="in place of each row's own; may be repeated"
    )
    parser.add_argument("--datasets", type=Path, help="as for corvid; the default is the hub")
    parser.add_argument("--results", type=Path, help="default: FOLDER/fastest_peers.jsonl")
    parser.add_argument("--corvid", type=Path, default=BENCHES.parent / "target/release/corvid")
    parser.add_argument("--rounds", type=int, default=5, help="pairs of runs for each row")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    args = parser.parse_intermixed_args()
    for start in args.rows:
        if not any(name.startswith(start) for name in ROWS):
            parser.error(f"there is no row {start}; choose among {', '.join(ROWS)}")
    names = [name for name in ROWS if name.startswith(tuple(args.rows or [""]))]
    if not args.ik and any(IK in (args.peer or ROWS[name].peers) for name in names):
        parser.error(f"pass --ik with the folder of {IK}'s llama-bench, or choose another --peer")

    folder = args.folder.resolve()
    setting = {"machine": platform.node(), "threads": args.threads}
    results = Results(args.results or folder / "fastest_peers.jsonl", setting)
    build = hashlib.sha256(args.corvid.read_bytes()).hexdigest()[:16]
    sides = Corvid(args.corvid, args.threads), Peers(folder, args.threads)
    contest = Contest(*sides, args.ik, args.datasets, results, build)
    print(HEADER)
    for name in names:
        print(contest.line(name, args.peer, args.rounds), flush=True)


if __name__ == "__main__":
    main()
