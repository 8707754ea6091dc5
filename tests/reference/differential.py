"""Write seeded combinations of checkpoints, tokenizer files and templates to FOLDER/differential.

Usage: differential.py FOLDER LLAMA_CPP_SOURCES. Each is a folder, with what transformers answers
once it has loaded that folder, and what Corvid must say about it.
"""

import json
import random
import shutil
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from families import CASES, CLEAR_LEAD, GEMMA3
from oracle import Json, Oracle, chat
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from variations import UNCHANGED, Variation, chats, configs, vocabularies, weights

COMBINATIONS = 260
# The embedding has spare rows, as after `resize_token_embeddings(pad_to_multiple_of=...)`.
ROWS = 400

LLAMA = ("llama json", "llama2 json", "llama3 json", "llama pieces")
QWEN = ("qwen json", "qwen merges")
GEMMA = ("gemma json", "gemma pieces")
# The vocabularies that each case of `families.py` is tried with.
NETWORKS = {
    "llama3": (*LLAMA, "gpt2 json", "gpt2 merges"),
    "llama-biases": LLAMA,
    "mistral": LLAMA,
    "phi3": LLAMA,
    "qwen2": QWEN,
    "qwen2-window": QWEN,
    "qwen3": QWEN,
    "gemma2": GEMMA,
    "gemma3": GEMMA,
    "gemma3-vision": GEMMA,
    "glm": ("llama3 json",),
    "glm4": ("llama3 json",),
    "gpt2": ("gpt2 json", "gpt2 merges"),
    "bloom": ("llama3 json",),
}
VISION = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}


def write_network(name: str, folder: Path) -> str:
    """Save the network with random weights, and return its family."""
    family = CASES[name].model_type
    shared = {"vocab_size": ROWS, "bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
    settings = CASES[name].config | shared
    if name == "gemma3-vision":
        family = "gemma3"
        settings = {"text_config": GEMMA3 | shared, "vision_config": VISION | {"image_size": 32}}
    config = AutoConfig.for_model(family, **json.loads(json.dumps(settings)))
    model = AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return family


def requests(tokenizer: Any) -> list[Json]:
    marked = (
        f"<|im_start|>oak river <|im_end|> oaks{tokenizer.eos_token} the{tokenizer.eos_token}it"
    )
    long = "Crate 12345 holds figs.\n\n  Don't, nai\u0308ve 日本語 [1] " * 3
    return [
        {"context": marked, "choices": [" ladder", "<|im_end|>"]},
        {"context": long, "choices": ["the capital", " of"]},
        {"messages": chat("Is snow white?", "Yes", "Sure?"), "choices": ["Quite so"]},
        {"messages": chat("Hello"), "max_tokens": 3},
    ]


def answer(oracle: Oracle, request: Json) -> Json:
    if "messages" not in request or "choices" not in request:
        return oracle.answer(request)
    # A choice lies where the template puts a reply.
    messages, [choice] = request["messages"], request["choices"]
    replied = [*messages, {"role": "assistant", "content": choice}]
    whole = oracle.tokenizer.apply_chat_template(replied, tokenize=False)
    before = whole[: whole.rindex(choice)]
    prompt = oracle.tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True
    )
    scores = oracle.score(prompt, before.removeprefix(prompt) + choice, raw=False)
    return {"choices": [{"token_logprobs": scores}]}


def ask_transformers(folder: Path, template: str) -> Json:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    options = {"dtype": torch.float32, "attn_implementation": "eager"}
    oracle = Oracle(AutoModelForCausalLM.from_pretrained(folder, **options), tokenizer)
    # Corvid also stops at the token that the template closes turns with.
    closing = [mark for mark in ("<|im_end|>", "<|endoftext|>") if mark in template]
    oracle.ends |= {tokenizer.get_vocab().get(mark) for mark in closing}
    asked = requests(tokenizer)
    replies = [answer(oracle, request) for request in asked]
    # One stray byte spoils its whole run of byte tokens in transformers, but not in Corvid.
    is_spoiled = "<0x80>" in tokenizer.get_vocab() and "\ufffd\ufffd" in replies[-1]["text"]
    kept = len(asked) if oracle.narrowest_lead > CLEAR_LEAD and not is_spoiled else -1
    return {"requests": asked[:kept], "replies": replies[:kept]}


class Dealer:
    """Draws variations at random, favouring those that have had the fewest turns."""

    def __init__(self, draw: random.Random) -> None:
        self.draw = draw
        self.turns: Counter[str] = Counter()

    def deal(self, variations: list[Variation], traits: set[str]) -> Variation:
        if self.draw.random() < 0.1:
            return UNCHANGED
        fitting = [own for own in variations if not own.needs or traits & set(own.needs)]
        # A refusal hides the variations that it is combined with, so it gets fewer turns.
        chosen = min(
            self.draw.sample(fitting, len(fitting)),
            key=lambda own: self.turns[own.name] * (3 if own.refused else 1),
        )
        self.turns[chosen.name] += 1
        return chosen


def write_case(folder: Path, variations: list[Variation], template: str, place: str) -> Json:
    late = [own for own in variations if own.inert or own.refused]
    for variation in variations:
        if variation not in late:
            variation.apply(folder)
    chats.PLACES[place](folder, template)
    answers = ask_transformers(folder, template)
    for variation in late:
        variation.apply(folder)
    noted = [own.noted for own in variations if own.noted]
    if place == "a file":
        noted.append("another chat template")
    return answers | {"noted": noted, "refused": [own.refused for own in variations if own.refused]}


def main(root: Path, sources: Path, parts: Path) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    families = {name: write_network(name, parts / name) for name in NETWORKS}
    for name, write in vocabularies.WRITERS.items():
        (parts / name).mkdir()
        write(parts / name)

    shutil.rmtree(root, ignore_errors=True)
    draw, templates, cases = random.Random(0), chats.templates(sources), []
    dealer = Dealer(draw)
    kinds = [weights.VARIATIONS, configs.VARIATIONS, vocabularies.VARIATIONS]
    for number in range(COMBINATIONS):
        network, folder = draw.choice(list(NETWORKS)), root / f"model-{number}"
        vocabulary = draw.choice(NETWORKS[network])
        template, place = draw.choice(list(templates)), draw.choice(list(chats.PLACES))
        variations = [dealer.deal(kind, {families[network], vocabulary}) for kind in kinds]
        for part in (network, vocabulary):
            shutil.copytree(parts / part, folder, dirs_exist_ok=True)
        traits = [network, vocabulary, *(own.name for own in variations), f"{template} in {place}"]
        print(folder.name, traits, flush=True)
        case = write_case(folder, variations, templates[template], place)
        cases.append(case | {"model": folder.name, "traits": traits})
    assert all(dealer.turns[own.name] for kind in kinds for own in kind), dealer.turns
    (root / "cases.json").write_text(json.dumps(cases))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve() / "differential", Path(sys.argv[2]), Path(scratch))
