#!/usr/bin/env python3
"""Print how far each engine strays from a GGUF's own dequantized weights, for each type.

Run `benches/peers/setup.sh FOLDER` first. The model is SmolLM2-135M. Each figure is the mean KL,
on the same windows of the text, from an engine's run of the twin in f32 to its run of the file.
"""

import argparse
import json
import os
import re
import tempfile
from pathlib import Path

from rivals import BENCHES, Corvid, Peers, output_of

MODEL = "HuggingFaceTB/SmolLM2-135M"
MIXES = [
    *("Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q4_1", "Q4_0", "Q3_K_M", "Q2_K", "IQ4_NL", "IQ4_XS"),
    *("IQ3_S", "IQ3_XXS", "IQ2_M", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S", "MXFP4", "NVFP4"),
]
WINDOW = 512


def quantize(peers: Peers, mix: str, text: Path) -> Path:
    programs, full, file = (
        peers.folder / "build/bin",
        peers.gguf(MODEL, "bf16"),
        peers.gguf(MODEL, mix),
    )
    importance = peers.gguf(MODEL, "importance")
    if not importance.exists():
        output_of(
            programs / "llama-imatrix",
            "-m",
            full,
            "-f",
            text,
            "-o",
            importance,
            "-t",
            peers.threads,
        )
    if not file.exists():
        options: list[object] = ["--imatrix", importance] if mix.startswith("IQ") else []
        if mix.endswith("FP4"):
            options, mix = ["--tensor-type", f"blk={mix}"], "Q8_0"
        output_of(programs / "llama-quantize", *options, full, file, mix)
    return file


def their_drift(peers: Peers, file: Path, text: Path, scratch: Path) -> float:
    programs, twin = peers.folder / "build/bin", scratch / "twin.gguf"
    output_of(programs / "llama-quantize", "--allow-requantize", file, twin, "F32")
    command = [programs / "llama-perplexity", "-f", text, "-c", WINDOW, "-t", peers.threads]
    command += ["--kl-divergence-base", scratch / "logits"]
    output_of(*command, "-m", twin, "-ctk", "f32", "-ctv", "f32")
    log = output_of(*command, "-m", file, "--kl-divergence")
    return float(re.findall(r"Mean\s+KLD:\s+(\S+)", log)[0])


def our_drift(corvid: Corvid, file: Path, text: Path) -> float:
    with tempfile.TemporaryDirectory() as out:
        sides = ["--model", file, "--precision", "f32,auto", "--out", out]
        sides += ["--limit", 1, "--timing-rounds", 0]
        found = json.loads(corvid.call("compare", *sides, "--text", text, "--json"))
    return float(found["sides"][1]["text"]["divergence"]["kl"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="the folder given to setup.sh")
    parser.add_argument("text", type=Path, help="a few thousand tokens of text")
    parser.add_argument("mixes", nargs="*", default=MIXES)
    parser.add_argument("--corvid", type=Path, default=BENCHES.parent / "target/release/corvid")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    args = parser.parse_intermixed_args()
    corvid, peers = Corvid(args.corvid, args.threads), Peers(args.peers.resolve(), args.threads)
    print("| File | Corvid | llama.cpp | Ratio |\n| --- | --: | --: | --: |")
    with tempfile.TemporaryDirectory() as scratch:
        for mix in args.mixes:
            file = quantize(peers, mix, args.text)
            ours = our_drift(corvid, file, args.text)
            theirs = their_drift(peers, file, args.text, Path(scratch))
            print(f"| {mix} | {ours:.5f} | {theirs:.5f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
