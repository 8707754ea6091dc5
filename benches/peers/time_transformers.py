#!/usr/bin/env python3
"""Time transformers on random weights, and print the results as JSON. Each byte is a token."""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

BATCH_SIZES = [16, 64, 256]


def seconds(device: str, work: Callable[[], object]) -> float:
    """Of a second run, after one that warms up."""
    for _ in range(2):
        start = time.perf_counter()
        work()
        if device != "cpu":
            getattr(torch, device.split(":")[0]).synchronize()
    return time.perf_counter() - start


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with a config.json")
    parser.add_argument("workload", type=Path)
    parser.add_argument("--device", required=True)
    parser.add_argument("--precision", required=True, choices=["f32", "f16", "bf16"])
    parser.add_argument("--streams", type=int, nargs="+", required=True)
    parser.add_argument("--prompt", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    args = parser.parse_args()
    device = args.device.replace("metal", "mps")
    if device.startswith("cuda:"):
        torch.cuda.set_device(device)
    torch.set_grad_enabled(False)

    block = torch.ones(1 << 28, dtype=torch.uint8, device=device)
    copy, copies = torch.empty_like(block), 10
    copying = seconds(device, lambda: [copy.copy_(block) for _ in range(copies)])
    results = {"bytes_per_s": 2 * copies * block.numel() / copying}

    dtype = getattr(torch, args.precision.replace("f", "float"))
    with torch.device(device):
        config = AutoConfig.from_pretrained(args.model)
        model = AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    items = [json.loads(line) for line in args.workload.read_text().splitlines()]

    def decode(streams: int) -> None:
        prompts = torch.randint(256, (streams, args.prompt), device=device)
        limits = {"min_new_tokens": args.steps, "max_new_tokens": args.steps}
        model.generate(prompts, attention_mask=torch.ones_like(prompts), pad_token_id=0, **limits)

    jobs = [("mc", partial(score, model, items, size)) for size in BATCH_SIZES]
    jobs += [(f"decode{streams}", partial(decode, streams)) for streams in args.streams]
    for name, work in jobs:
        try:
            results[name] = min(seconds(device, work), results.get(name, float("inf")))
        except torch.OutOfMemoryError:
            continue
    print(json.dumps(results))


if __name__ == "__main__":
    main()
