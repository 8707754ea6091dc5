#!/usr/bin/env python3
"""Time transformers on random weights, and print the seconds as JSON. Each byte is a token."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache

BATCH_SIZES = [16, 64, 256]


def seconds(device: str, work: Callable[[], object]) -> float:
    def now() -> float:
        if device != "cpu":
            getattr(torch, device.split(":")[0]).synchronize()
        return time.perf_counter()

    start = now()
    work()
    return now() - start


def warm_median(timing: Callable[[], float]) -> float:
    """Takes three timings after one that warms up, as the proof does of Corvid."""
    return statistics.median([timing() for _ in range(4)][1:])


def score(model: Any, items: list[dict[str, Any]], batch_size: int) -> None:
    """As harnesses do: a padded row for each choice, the longest first, and one download."""
    pairs = [(item["context"].encode(), c.encode()) for item in items for c in item["choices"]]
    pairs.sort(key=lambda pair: -len(pair[0] + pair[1]))
    totals = []
    for first in range(0, len(pairs), batch_size):
        batch = pairs[first : first + batch_size]
        longest = len(b"".join(batch[0]))
        rows = [list(b"".join(pair).ljust(longest, b"\0")) for pair in batch]
        ids = torch.tensor(rows, device=model.device)
        spans = torch.tensor([[len(a), len(a + b)] for a, b in batch], device=model.device)
        # Logits are made only from the first position that any row needs.
        start = min(len(context) for context, _ in batch)
        logits = model(ids[:, :-1], use_cache=False, logits_to_keep=longest - start).logits
        logprobs = logits.float().log_softmax(-1).gather(2, ids[:, start:, None])[..., 0]
        places = torch.arange(start, longest, device=model.device)
        totals.append((logprobs * ((places >= spans[:, :1]) & (places < spans[:, 1:]))).sum(1))
    torch.cat(totals).tolist()


def time_decoding(model: Any, device: str, streams: int, depth: int, steps: int) -> float:
    """The context is computed first, untimed, in pieces that fit the memory."""
    cache = DynamicCache(config=model.config)
    for first in range(0, depth, 256):
        piece = torch.randint(256, (streams, min(256, depth - first)), device=device)
        model(piece, past_key_values=cache, logits_to_keep=1)

    def decode() -> None:
        tokens = torch.randint(256, (streams, 1), device=device)
        for _ in range(steps):
            tokens = model(tokens, past_key_values=cache).logits.argmax(-1)

    return seconds(device, decode)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with a config.json")
    parser.add_argument("workload", type=Path)
    parser.add_argument("--device", required=True)
    parser.add_argument("--streams", type=int, nargs="+", required=True)
    parser.add_argument("--depths", type=int, nargs="+", required=True)
    parser.add_argument("--steps", type=int, required=True)
    args = parser.parse_args()
    device = args.device.replace("metal", "mps")
    if device.startswith("cuda:"):
        torch.cuda.set_device(device)
    torch.set_grad_enabled(False)

    with torch.device(device):
        config = AutoConfig.from_pretrained(args.model)
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    items = [json.loads(line) for line in args.workload.read_text().splitlines()]

    # Scoring gets the best of its batch sizes.
    jobs = [
        ("mc", partial(seconds, device, partial(score, model, items, size))) for size in BATCH_SIZES
    ]
    for streams, depth in product(args.streams, args.depths):
        timing = partial(time_decoding, model, device, streams, depth, args.steps)
        jobs.append((f"decode {streams} {depth}", timing))
    results: dict[str, float] = {}
    for name, timing in jobs:
        try:
            results[name] = min(warm_median(timing), results.get(name, float("inf")))
        except torch.OutOfMemoryError:
            continue
        print(json.dumps(results), flush=True)


if __name__ == "__main__":
    main()
