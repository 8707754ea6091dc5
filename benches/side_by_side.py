#!/usr/bin/env python3
"""Time Corvid and its peers in turn, and print the two tables of docs/performance.md.

Run `benches/peers/setup.sh FOLDER` first. All of it takes about an hour on two cores, and 25 GB of
disk for the random weights of the larger shapes. Name some groups to run only those.
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rivals import BENCHES, Corvid, Peers, output_of

MODEL = "HuggingFaceTB/SmolLM2-135M"
INSTRUCT = f"{MODEL}-Instruct"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
PRECISIONS = ("f32", "f16", "bf16", "q8_0", "q4_0")
TARGETS = {
    "mc": (1.8, 1.8, 2.7, 5, 3),
    "gen": (2, 2, 2, 3.5, 2.2),
    "prefill": (1.5, 1.5, 1.6, 3, 2),
    "decode": (1.2, 1.2, 1.2, 1.3, 1.3),
}
HEADER = """| Work | Precision | Corvid, s | Peer, s | Result | Range | Target | Met |
| --- | --- | --: | --: | --: | --: | --: | --- |"""

Pair = tuple[float, float]
# The items to score, the tokens to prefill, and those to generate.
Sizes = tuple[int, int, int]


def row(work: str, precision: str, pairs: list[Pair], target: float) -> str:
    """Each pair is our seconds and the peer's."""
    times = [f"{statistics.median(side):.2f}" for side in zip(*pairs, strict=True)]
    ratios = sorted(theirs / ours for ours, theirs in pairs)
    median, spread = statistics.median(ratios), f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
    cells = [*times, f"**{median:.2f}x**", spread, f"{target:g}x", met(median >= target)]
    return f"| {work} | {precision} | {' | '.join(cells)} |"


def share_row(work: str, precision: str, shares: list[float], target: float, under: bool) -> str:
    median, spread = statistics.median(shares), f"{min(shares):.1%} to {max(shares):.1%}"
    goal, holds = f"{'under ' if under else ''}{target:.0%}", (median < target) == under
    return f"| {work} | {precision} | | | **{median:.1%}** | {spread} | {goal} | {met(holds)} |"


def met(holds: bool) -> str:
    return "yes" if holds else "**no**"


@dataclass(frozen=True)
class Contest:
    corvid: Corvid
    peers: Peers
    rounds: int
    scratch: Path

    def alternate(self, ours: Callable[[], float], theirs: Callable[[], float]) -> list[Pair]:
        return [(ours(), theirs()) for _ in range(self.rounds)]

    def workload(self, name: str, items: int | None = None) -> Path:
        lines = (BENCHES / f"workloads/{name}.jsonl").read_text().splitlines(keepends=True)
        path = self.scratch / f"{name}.jsonl"
        path.write_text("".join(lines[:items]))
        return path

    def workloads(self, name: str) -> Iterator[str]:
        path = self.workload(name)
        for precision, target in zip(PRECISIONS, TARGETS[name], strict=True):
            pairs = self.alternate(
                partial(self.corvid.score, path, "--model", MODEL, "--precision", precision),
                partial(self.peers.time, "llama.cpp", path, self.peers.gguf(MODEL, precision)),
            )
            yield row(f"`{name}.jsonl`", precision, pairs, target)

    def prefill_and_decode(self, sizes: tuple[int, int], gguf: Path) -> list[list[Pair]]:
        rounds = [
            zip(
                self.corvid.prefill_and_decode(*sizes, "--model", gguf),
                self.peers.prefill_and_decode(*sizes, gguf),
                strict=True,
            )
            for _ in range(self.rounds)
        ]
        return [list(pairs) for pairs in zip(*rounds, strict=True)]

    def tokens(self) -> Iterator[str]:
        found = [self.prefill_and_decode((512, 128), self.peers.gguf(MODEL, p)) for p in PRECISIONS]
        for test, (name, size) in enumerate((("prefill", 512), ("decode", 128))):
            for precision, pairs, target in zip(PRECISIONS, found, TARGETS[name], strict=True):
                yield row(f"{name.title()}, {size} tokens", precision, pairs[test], target)

    def harness(self) -> Iterator[str]:
        path = self.workload("mc")
        pairs = self.alternate(
            partial(self.corvid.score, path, "--model", MODEL, "--precision", "bf16"),
            partial(self.peers.time, "lm-eval", path, MODEL),
        )
        yield row("`mc.jsonl`, against lm-evaluation-harness", "bf16", pairs, 9)

    def model(
        self, name: str, precision: str, gguf: Path, sizes: Sizes, scoring_target: float
    ) -> Iterator[str]:
        items, prompt, generated = sizes
        path = self.workload("mc", items)
        scoring = self.alternate(
            partial(self.corvid.score, path, "--model", gguf),
            partial(self.peers.time, "llama.cpp", path, gguf),
        )
        yield row(f"{name}, {items} of `mc.jsonl`", precision, scoring, scoring_target)
        prefill, decode = self.prefill_and_decode((prompt, generated), gguf)
        yield row(f"{name}, prefill {prompt}", precision, prefill, 1.5)
        yield row(f"{name}, decode {generated}", precision, decode, 1)

    def shape(
        self, name: str, tokenizer: str, precisions: list[str], sizes: Sizes, target: float = 2
    ) -> Iterator[str]:
        for precision in precisions:
            gguf = self.peers.random_gguf(name, precision, tokenizer)
            yield from self.model(name, precision, gguf, sizes, target)

    def small_types(self) -> Iterator[str]:
        name, path = "llama-3.2-1b", self.workload("mc", 6)
        targets = {"iq4_xs": 3.0, "q3_k_m": 3.0}
        targets |= dict.fromkeys(["iq3_s", "iq3_xxs", "iq2_s", "iq2_xs", "iq2_xxs"], 1.5)
        for precision, target in targets.items():
            gguf = self.peers.random_gguf(name, precision, "llama-bpe")
            pairs = self.alternate(
                partial(self.corvid.score, path, "--model", gguf),
                partial(self.peers.time, "llama.cpp", path, gguf),
            )
            yield row(f"{name}, 6 of `mc.jsonl`", precision, pairs, target)

    def experts(self) -> Iterator[str]:
        for precision in ("q8_0", "q4_k_m"):
            gguf = self.peers.gguf(GRANITE, precision)
            yield from self.model("Granite MoE", precision, gguf, (16, 512, 32), 2.5)

    def n_back(self) -> Iterator[str]:
        blocks, path = ["n-back/verbal", "--limit", "30"], self.scratch / "n-back.jsonl"
        path.write_text(output_of(self.corvid.program, "tasks", "export", *blocks))
        options = ["--model", INSTRUCT, "--forced-choice", "--task", *blocks]
        pairs = self.alternate(
            lambda: float(self.corvid.run(*options)["seconds"]),
            partial(self.peers.time, "llama.cpp", path, self.peers.gguf(INSTRUCT, "bf16")),
        )
        yield row("30 verbal n-back blocks", "bf16", pairs, 2.5)

    def products(self) -> Iterator[str]:
        """Each round's share is that of its slowest shape, at 256 or 512 rows."""
        goals = {"f32": 0.8, "bf16": 0.8, "q8_0": 0.5, "q4_0": 0.5}
        command = ["cargo", "bench", "-q", "--manifest-path", BENCHES.parent / "Cargo.toml"]
        rounds = [
            output_of(*command, "--bench", "matmul", "--", *goals) for _ in range(self.rounds)
        ]

        def slowest(table: str, precision: str) -> float:
            lines = [line.split() for line in table.splitlines() if f" {precision} " in line]
            return min(float(rate) / float(line[-6]) for line in lines for rate in line[-2:])

        for precision, goal in goals.items():
            shares = [slowest(table, precision) for table in rounds]
            if statistics.median(shares) > 1:
                raise SystemExit(f"{precision} products beat the peak, so the peak is mismeasured")
            yield share_row("Matrix products, of the peak", precision, shares, goal, under=False)

    def avx2(self) -> Iterator[str]:
        path = self.workload("mc", 64)
        for precision in ("q8_0", "q4_0"):
            gguf = self.peers.gguf(MODEL, precision)
            pairs = self.alternate(
                partial(self.corvid.score, path, "--model", gguf, "--kernels", "avx2"),
                partial(self.peers.time, "llama.cpp", path, gguf, avx2=True),
            )
            yield row("64 of `mc.jsonl`, both on AVX2", precision, pairs, 1.5)

    def overhead(self) -> Iterator[str]:
        options = ["--model", MODEL, "--task", "digit-matrices", "--limit", 192]
        runs = [self.corvid.run(*options) for _ in range(self.rounds)]
        shares = [1 - run["model_seconds"] / (run["whole"] - run["load_seconds"]) for run in runs]
        yield share_row("Time outside the model, in a whole run", "bf16", shares, 0.05, under=True)

    def threads(self) -> Iterator[str]:
        score = partial(self.corvid.score, self.workload("mc", 64), "--model", MODEL, "--threads")
        pairs = self.alternate(partial(score, 2), partial(score, 1))
        yield row("64 of `mc.jsonl`, two threads against our one", "bf16", pairs, 1.85)

    def start(self) -> Iterator[str]:
        path, gguf = self.workload("gen", 1), self.peers.gguf(MODEL, "bf16")
        pairs = self.alternate(
            partial(self.corvid.first_reply, path, "--model", MODEL),
            partial(self.peers.time, "llama.cpp", path, gguf, "--from-start"),
        )
        yield row("From the start to the first reply", "bf16", pairs, 1)


Groups = dict[str, Callable[[Contest], Iterator[str]]]
TABLES: list[Groups] = [
    {
        "mc": lambda contest: contest.workloads("mc"),
        "gen": lambda contest: contest.workloads("gen"),
        "tokens": Contest.tokens,
    },
    {
        "harness": Contest.harness,
        "1b": lambda contest: contest.shape(
            "llama-3.2-1b", "llama-bpe", ["bf16", "q8_0", "q4_k_m"], (6, 256, 16)
        ),
        "7b": lambda contest: contest.shape(
            "vicuna-7b", "llama-spm", ["f16", "q4_k_m"], (2, 64, 4)
        ),
        "small-types": Contest.small_types,
        "experts": Contest.experts,
        "recurrent": lambda contest: contest.shape(
            "qwen3.5-0.8b", "qwen35", ["q8_0", "q4_k_m"], (16, 512, 32), 2.5
        ),
        "n-back": Contest.n_back,
        "products": Contest.products,
        "avx2": Contest.avx2,
        "overhead": Contest.overhead,
        "threads": Contest.threads,
        "start": Contest.start,
    },
]


def main() -> None:
    names = [name for table in TABLES for name in table]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="the folder given to setup.sh")
    parser.add_argument("groups", nargs="*", help=f"among {', '.join(names)} (default: all)")
    parser.add_argument("--corvid", type=Path, default=BENCHES.parent / "target/release/corvid")
    parser.add_argument("--rounds", type=int, default=5, help="pairs of runs for each row")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    args = parser.parse_intermixed_args()
    if unknown := set(args.groups) - set(names):
        parser.error(f"there is no group {unknown.pop()}; choose among {', '.join(names)}")

    sides = Corvid(args.corvid, args.threads), Peers(args.peers.resolve(), args.threads)
    with tempfile.TemporaryDirectory() as scratch:
        contest = Contest(*sides, args.rounds, Path(scratch))
        for table in TABLES:
            chosen = [group for name, group in table.items() if name in (args.groups or names)]
            if chosen:
                print(f"\n{HEADER}")
            for line in (line for group in chosen for line in group(contest)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
