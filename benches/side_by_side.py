#!/usr/bin/env python3
"""Time Corvid in turn with a peer, mostly llama.cpp, on many kinds of work.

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
HEADER = """| Work | Precision | Corvid, s | Peer, s | Result | Range |
| --- | --- | --: | --: | --: | --: |"""

# Our seconds and the peer's.
Pair = tuple[float, float]
# The items to score, the tokens to prefill, and those to generate.
Sizes = tuple[int, int, int]


def cells(pairs: list[Pair]) -> str:
    """Each side's median time, and the median and the range of the pairs' ratios."""
    ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratios = sorted(theirs / ours for ours, theirs in pairs)
    median, spread = statistics.median(ratios), f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
    return f"{ours:.2f} | {theirs:.2f} | **{median:.2f}x** | {spread}"


def row(work: str, precision: str, pairs: list[Pair]) -> str:
    return f"| {work} | {precision} | {cells(pairs)} |"


def share_row(work: str, precision: str, shares: list[float]) -> str:
    median, spread = statistics.median(shares), f"{min(shares):.1%} to {max(shares):.1%}"
    return f"| {work} | {precision} | | | **{median:.1%}** | {spread} |"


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
        for precision in PRECISIONS:
            pairs = self.alternate(
                partial(self.corvid.score, path, "--model", MODEL, "--precision", precision),
                partial(self.peers.time, "llama.cpp", path, self.peers.gguf(MODEL, precision)),
            )
            yield row(f"`{name}.jsonl`", precision, pairs)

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
            for precision, pairs in zip(PRECISIONS, found, strict=True):
                yield row(f"{name.title()}, {size} tokens", precision, pairs[test])

    def harness(self) -> Iterator[str]:
        path = self.workload("mc")
        pairs = self.alternate(
            partial(self.corvid.score, path, "--model", MODEL, "--precision", "bf16"),
            partial(self.peers.time, "lm-eval", path, MODEL),
        )
        yield row("`mc.jsonl`, against lm-evaluation-harness", "bf16", pairs)

    def model(self, name: str, precision: str, gguf: Path, sizes: Sizes) -> Iterator[str]:
        items, prompt, generated = sizes
        path = self.workload("mc", items)
        scoring = self.alternate(
            partial(self.corvid.score, path, "--model", gguf),
            partial(self.peers.time, "llama.cpp", path, gguf),
        )
        yield row(f"{name}, {items} of `mc.jsonl`", precision, scoring)
        prefill, decode = self.prefill_and_decode((prompt, generated), gguf)
        yield row(f"{name}, prefill {prompt}", precision, prefill)
        yield row(f"{name}, decode {generated}", precision, decode)

    def shape(self, name: str, precisions: list[str], sizes: Sizes) -> Iterator[str]:
        for precision in precisions:
            gguf = self.peers.random_gguf(name, precision)
            yield from self.model(name, precision, gguf, sizes)

    def small_types(self) -> Iterator[str]:
        name, path = "llama-3.2-1b", self.workload("mc", 6)
        for precision in ("iq4_xs", "q3_k_m", "iq3_s", "iq3_xxs", "iq2_s", "iq2_xs", "iq2_xxs"):
            gguf = self.peers.random_gguf(name, precision)
            pairs = self.alternate(
                partial(self.corvid.score, path, "--model", gguf),
                partial(self.peers.time, "llama.cpp", path, gguf),
            )
            yield row(f"{name}, 6 of `mc.jsonl`", precision, pairs)

    def experts(self) -> Iterator[str]:
        for precision in ("q8_0", "q4_k_m"):
            gguf = self.peers.gguf(GRANITE, precision)
            yield from self.model("Granite MoE", precision, gguf, (16, 512, 32))

    def n_back(self) -> Iterator[str]:
        blocks, path = ["n-back/verbal", "--limit", "30"], self.scratch / "n-back.jsonl"
        path.write_text(output_of(self.corvid.program, "tasks", "export", *blocks))
        options = ["--model", INSTRUCT, "--forced-choice", "--task", *blocks]
        pairs = self.alternate(
            lambda: float(self.corvid.run(*options)["seconds"]),
            partial(self.peers.time, "llama.cpp", path, self.peers.gguf(INSTRUCT, "bf16")),
        )
        yield row("30 verbal n-back blocks", "bf16", pairs)

    def products(self) -> Iterator[str]:
        """Each round's share is that of its slowest shape, at 256 or 512 rows."""
        precisions = ("f32", "bf16", "q8_0", "q4_0")
        command = ["cargo", "bench", "-q", "--manifest-path", BENCHES.parent / "Cargo.toml"]
        rounds = [
            output_of(*command, "--bench", "matmul", "--", *precisions) for _ in range(self.rounds)
        ]

        def slowest(table: str, precision: str) -> float:
            lines = [line.split() for line in table.splitlines() if f" {precision} " in line]
            return min(float(rate) / float(line[-6]) for line in lines for rate in line[-2:])

        for precision in precisions:
            shares = [slowest(table, precision) for table in rounds]
            if statistics.median(shares) > 1:
                raise SystemExit(f"{precision} products beat the peak, so the peak is mismeasured")
            yield share_row("Matrix products, of the peak", precision, shares)

    def avx2(self) -> Iterator[str]:
        path = self.workload("mc", 64)
        for precision in ("q8_0", "q4_0"):
            gguf = self.peers.gguf(MODEL, precision)
            pairs = self.alternate(
                partial(self.corvid.score, path, "--model", gguf, "--kernels", "avx2"),
                partial(self.peers.time, "llama.cpp", path, gguf, avx2=True),
            )
            yield row("64 of `mc.jsonl`, both on AVX2", precision, pairs)

    def overhead(self) -> Iterator[str]:
        options = ["--model", MODEL, "--task", "digit-matrices", "--limit", 192]
        runs = [self.corvid.run(*options) for _ in range(self.rounds)]
        shares = [1 - run["model_seconds"] / (run["whole"] - run["load_seconds"]) for run in runs]
        yield share_row("Time outside the model, in a whole run", "bf16", shares)

    def threads(self) -> Iterator[str]:
        score = partial(self.corvid.score, self.workload("mc", 64), "--model", MODEL, "--threads")
        pairs = self.alternate(partial(score, 2), partial(score, 1))
        yield row("64 of `mc.jsonl`, two threads against our one", "bf16", pairs)

    def start(self) -> Iterator[str]:
        path, gguf = self.workload("gen", 1), self.peers.gguf(MODEL, "bf16")
        pairs = self.alternate(
            partial(self.corvid.first_reply, path, "--model", MODEL),
            partial(self.peers.time, "llama.cpp", path, gguf, "--from-start"),
        )
        yield row("From the start to the first reply", "bf16", pairs)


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
            "llama-3.2-1b", ["bf16", "q8_0", "q4_k_m"], (6, 256, 16)
        ),
        "7b": lambda contest: contest.shape("vicuna-7b", ["f16", "q4_k_m"], (2, 64, 4)),
        "small-types": Contest.small_types,
        "experts": Contest.experts,
        "recurrent": lambda contest: contest.shape(
            "qwen3.5-0.8b", ["q8_0", "q4_k_m"], (16, 512, 32)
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
