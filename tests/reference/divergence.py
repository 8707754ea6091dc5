"""Write transformers' KL and perplexity for two checkpoints to FOLDER/divergence.json."""

import json
import math
import sys
from pathlib import Path

import torch
from oracle import LONG_TEXT, Json, Oracle
from transformers import AutoModelForCausalLM, AutoTokenizer

MODELS = ["HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"]
WINDOW = 128
TEXT = LONG_TEXT[:900]
ITEMS: list[Json] = [
    {"context": "The capital of France is", "choices": [" Paris", " not Rome", " not Oslo"]},
    {"context": "[1] [2] [3]\n[4] [5] [", "choices": ["6]", "7]", "6 7]"]},
    {"context": "Once upon a", "choices": [" time", " hill far away"]},
]
FREE_TOKENS = 6

Prefix = tuple[int, ...]


def divergence(base: Oracle, other: Oracle, prefixes: set[Prefix], wholes: list[Prefix]) -> Json:
    rows: dict[Prefix, tuple[float, bool]] = {}
    for ids in wholes:
        ours, theirs = base.logprobs(list(ids)), other.logprobs(list(ids))
        kls = (ours.exp() * (ours - theirs)).sum(-1)
        same = ours.argmax(-1) == theirs.argmax(-1)
        rows |= {ids[: i + 1]: (kls[i].item(), bool(same[i])) for i in range(len(ids))}
    values = torch.tensor([rows[prefix][0] for prefix in prefixes], dtype=torch.float64)
    return {
        "kl": values.mean().item(),
        "kl_p99": values.quantile(0.99).item(),
        "top_agreement": sum(rows[prefix][1] for prefix in prefixes) / len(prefixes),
        "positions": len(prefixes),
    }


def on_items(base: Oracle, other: Oracle) -> Json:
    """At each distinct position that predicts a token of a choice or of the base's own reply."""
    prefixes: set[Prefix] = set()
    wholes = []
    for item in ITEMS:
        context = item["context"]
        reply = base.answer({"context": context, "stop": ["\n"], "max_tokens": FREE_TOKENS})["text"]
        for ending in [*item["choices"], reply]:
            ids = tuple(base.tokenizer(context + ending).input_ids)
            scored = len(base.score(context, ending, raw=True))
            prefixes |= {ids[:end] for end in range(len(ids) - scored, len(ids))}
            wholes.append(ids)
    return divergence(base, other, prefixes, wholes)


def main(folder: Path) -> None:
    base, other = (
        Oracle(
            AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32),
            AutoTokenizer.from_pretrained(name),
        )
        for name in MODELS
    )
    ids = base.tokenizer(TEXT).input_ids
    windows = [tuple(ids[end - WINDOW : end]) for end in range(WINDOW, len(ids) + 1, WINDOW)]
    scored = range(WINDOW // 2 + 1, WINDOW)

    def perplexity(oracle: Oracle) -> float:
        tables = [(window, oracle.logprobs(list(window))) for window in windows]
        losses = [-table[i - 1, window[i]].item() for window, table in tables for i in scored]
        return math.exp(sum(losses) / len(losses))

    prefixes = {window[:end] for window in windows for end in scored}
    case = {
        "models": MODELS,
        "items": [{**i, "answer": i["choices"][0], "max_tokens": FREE_TOKENS} for i in ITEMS],
        "on_items": on_items(base, other),
        "text": TEXT,
        "window": WINDOW,
        "perplexities": [perplexity(base), perplexity(other)],
        "on_text": divergence(base, other, prefixes, windows),
    }
    (folder / "divergence.json").write_text(json.dumps(case))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
