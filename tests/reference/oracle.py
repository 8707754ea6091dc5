"""What transformers answers to Corvid's requests: one plain forward for each choice and token."""

import json
from pathlib import Path
from typing import Any

import torch

Json = dict[str, Any]

LONG_TEXT = " ".join(f"Crate {n} holds {n * 7 % 23} figs." for n in range(160))


def chat(*contents: str) -> list[Json]:
    roles = ["user", "assistant"]
    return [{"role": roles[turn % 2], "content": text} for turn, text in enumerate(contents)]


def text_requests(long_text: str) -> list[Json]:
    """Raw contexts that end at every awkward place."""
    grid = "[1 2] [3 4] [5 6]\n[7] [8] ["
    return [
        {"id": "bracket", "context": grid, "choices": ["9]", "]", "1 2]", "9]"]},
        {"id": "space", "context": "The capital of France is ", "choices": ["Paris", " Rome"]},
        {"id": "half a word", "context": "It was unbeliev", "choices": ["able", "ably good"]},
        {"id": "one token with its choice", "context": "t", "choices": ["he end", "o"]},
        {"id": "empty", "context": "", "choices": ["Hello world", " a"]},
        {"id": "non-ASCII", "context": "Grüße, 日本", "choices": ["語です", " naïve 🦉"]},
        {"id": "long", "context": long_text, "choices": [" Crate 160 holds", " The end."]},
        {"id": "generate", "context": grid, "stop": ["]"], "max_tokens": 12},
        {"id": "generate after a space", "context": "Once upon a ", "max_tokens": 16},
        {"id": "generate from nothing", "context": "", "max_tokens": 8},
        {"id": "generate non-ASCII", "context": "日本の首都は", "max_tokens": 13},
        {"id": "generate long", "context": long_text, "stop": [" figs"], "max_tokens": 4},
    ]


def chat_requests() -> list[Json]:
    system = [{"role": "system", "content": "Answer in one word."}]
    return [
        {"id": "chat", "messages": chat("Is snow white?"), "choices": ["Yes", "No, it is not."]},
        {"id": "turns", "messages": system + chat("a", "-", "a"), "choices": ["m", "-"]},
        {"id": "generate chat", "messages": chat("What is 2 + 2?"), "max_tokens": 24},
    ]


class Oracle:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model = model.eval()
        self.tokenizer = tokenizer
        ends = model.generation_config.eos_token_id
        self.ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        start = tokenizer.bos_token_id
        self.start = tokenizer.eos_token_id if start is None else start
        # The least by which a generated token has led the next likeliest, in nats.
        self.narrowest_lead = float("inf")

    def logprobs(self, ids: list[int]) -> torch.Tensor:
        with torch.no_grad():
            logits: torch.Tensor = self.model(torch.tensor([ids]), use_cache=False).logits[0]
        return logits.double().log_softmax(-1)

    def answer(self, request: Json) -> Json:
        raw = "context" in request
        context = request.get("context")
        if context is None:
            context = self.tokenizer.apply_chat_template(
                request["messages"], tokenize=False, add_generation_prompt=True
            )
        if "choices" not in request:
            ids = self.tokenizer(context, add_special_tokens=raw).input_ids or [self.start]
            return self.generate(ids, request.get("stop", []), request["max_tokens"])
        scores = [self.score(context, choice, raw) for choice in request["choices"]]
        return {"choices": [{"token_logprobs": score} for score in scores]}

    def score(self, context: str, choice: str, raw: bool) -> list[float]:
        joined = self.tokenizer(
            context + choice, add_special_tokens=raw, return_offsets_mapping=True
        )
        ids = joined.input_ids
        first = next(i for i, (_, end) in enumerate(joined.offset_mapping) if end > len(context))
        if first == 0:
            ids, first = [self.start, *ids], 1
        logprobs = self.logprobs(ids)
        return [logprobs[i - 1, ids[i]].item() for i in range(first, len(ids))]

    def generate(self, prompt: list[int], stop: list[str], max_tokens: int) -> Json:
        # Decoding after a plain letter keeps a SentencePiece model's leading space.
        letter = self.tokenizer("a", add_special_tokens=False).input_ids
        start = len(self.tokenizer.decode(letter, clean_up_tokenization_spaces=False))
        new: list[int] = []
        text = ""
        for _ in range(max_tokens):
            logprobs = self.logprobs(prompt + new)[-1]
            first, second = logprobs.topk(2).values.tolist()
            self.narrowest_lead = min(self.narrowest_lead, first - second)
            new.append(int(logprobs.argmax()))
            if new[-1] in self.ends:
                return {"text": text, "finish": "eos"}
            text = self.tokenizer.decode(letter + new, clean_up_tokenization_spaces=False)[start:]
            if cuts := [text.index(mark) for mark in stop if mark in text]:
                return {"text": text[: min(cuts)], "finish": "stop"}
        return {"text": text, "finish": "length"}

    def write_case(self, path: Path, model: str, requests: list[Json]) -> None:
        replies = [self.answer(request) for request in requests]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"model": model, "requests": requests, "replies": replies}))
