"""Small tokenizers shaped like the published ones, and what fine-tuning does to their files."""

import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from oracle import Json
from tokenizers import Regex, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer, GPT2Tokenizer, LlamaTokenizer, Qwen2Tokenizer
from vocabularies import LIKE_LLAMA, byte_level, train

from . import UNCHANGED, Variation, editing, setting

SETTINGS = "tokenizer_config.json"
FILE = "tokenizer.json"
SIZE = 384
MARKS = ["<|im_start|>", "<|im_end|>"]
END = "<|endoftext|>"


@cache
def trained_bytes() -> Json:
    model: Json = json.loads(byte_level().backend_tokenizer.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(pair) for pair in model["merges"]]}


def merges(tokenizer_class: str) -> Callable[[Path], None]:
    def write(folder: Path) -> None:
        (folder / "vocab.json").write_text(json.dumps(trained_bytes()["vocab"]))
        lines = ["#version: 0.2", *map(" ".join, trained_bytes()["merges"])]
        (folder / "merges.txt").write_text("\n".join(lines) + "\n")
        setting(SETTINGS, tokenizer_class=tokenizer_class, eos_token=END)(folder)

    return write


def llama3(folder: Path) -> None:
    tokenizer = byte_level()
    tokenizer.add_special_tokens({"bos_token": "<|begin_of_text|>"})
    words = Regex(r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s+(?!\S)|\s+")
    tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(words, "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        f"{tokenizer.bos_token} $A", special_tokens=[(tokenizer.bos_token, tokenizer.bos_token_id)]
    )
    tokenizer.save_pretrained(folder)


def pieces(folder: Path) -> None:
    (folder / "tokenizer.model").write_bytes(train(SIZE, **LIKE_LLAMA))
    roles = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    setting(SETTINGS, tokenizer_class="LlamaTokenizer", add_bos_token=True, **roles)(folder)


def gemma_pieces(folder: Path) -> None:
    roles = {"bos_piece": "<bos>", "eos_piece": "<eos>", "pad_id": 3, "control_symbols": ["<mask>"]}
    model = train(
        SIZE,
        add_dummy_prefix=False,
        user_defined_symbols=["<start_of_turn>"],
        **roles,
        **LIKE_LLAMA,
    )
    (folder / "tokenizer.model").write_bytes(model)
    setting(SETTINGS, tokenizer_class="GemmaTokenizer", add_bos_token=True)(folder)


def converted(write: Callable[[Path], None]) -> Callable[[Path], None]:
    def convert(folder: Path) -> None:
        write(folder)
        AutoTokenizer.from_pretrained(folder).save_pretrained(folder)

    return convert


def llama2(folder: Path) -> None:
    """The file as transformers 4 converted it, with a normalizer that adds the space."""
    pieces(folder)
    tokenizer = LlamaTokenizer.from_pretrained(folder)
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.backend_tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.backend_tokenizer.pre_tokenizer = None
    tokenizer.save_pretrained(folder)
    setting(SETTINGS, tokenizer_class="PreTrainedTokenizerFast")(folder)


WRITERS: dict[str, Callable[[Path], object]] = {
    "gpt2 json": lambda folder: GPT2Tokenizer(**trained_bytes()).save_pretrained(folder),
    "gpt2 merges": merges("GPT2Tokenizer"),
    "qwen json": lambda folder: Qwen2Tokenizer(**trained_bytes()).save_pretrained(folder),
    "qwen merges": merges("Qwen2Tokenizer"),
    "llama3 json": llama3,
    "llama2 json": llama2,
    "llama json": converted(pieces),
    "llama pieces": pieces,
    "gemma json": converted(gemma_pieces),
    "gemma pieces": gemma_pieces,
}
JSON = tuple(name for name in WRITERS if name.endswith("json"))
WITH_BOS = ("llama3 json", "llama2 json", "llama json", "gemma json")


def own_tokens(folder: Path) -> dict[int, Any]:
    return dict(AutoTokenizer.from_pretrained(folder).added_tokens_decoder)


def first_free_id(folder: Path) -> int:
    return len(AutoTokenizer.from_pretrained(folder))


def listing(marks: list[str], gap: int = 0, **flags: bool) -> Callable[[Path], None]:
    """List the added tokens in the settings, as transformers 4 did, with new ones at the end."""

    def apply(folder: Path) -> None:
        listed = {number: token.__getstate__() for number, token in own_tokens(folder).items()}
        plain = {"special": True, "normalized": False}
        for number, mark in enumerate(marks, first_free_id(folder) + gap):
            listed[number] = {"content": mark} | plain | flags
        setting(SETTINGS, added_tokens_decoder=listed)(folder)

    return apply


def older_list(folder: Path) -> None:
    ids = {mark: number for number, mark in enumerate(MARKS, first_free_id(folder))}
    setting("added_tokens.json", **ids)(folder)


def replaced_list(folder: Path) -> None:
    listing([])(folder)
    older_list(folder)


def resaved(folder: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"eos_token": MARKS[1], "extra_special_tokens": MARKS[:1]})
    tokenizer.add_tokens(["river"])
    tokenizer.save_pretrained(folder)


def stripping_end(folder: Path) -> None:
    listing([])(folder)
    with editing(folder / SETTINGS) as settings:
        for token in settings["added_tokens_decoder"].values():
            token["rstrip"] = True


def batched(folder: Path) -> None:
    """Calling a tokenizer for batches leaves its padding and truncation in the saved file."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.pad_token = tokenizer.eos_token
    tokenizer("a", padding="max_length", truncation=True, max_length=6)
    tokenizer.backend_tokenizer.save(str(folder / FILE))


def with_dropout(folder: Path) -> None:
    with editing(folder / FILE) as file:
        file["model"]["dropout"] = 0.5


def appending_eos(folder: Path) -> None:
    with editing(folder / FILE) as file:
        template = file["post_processor"]
        template["single"].append({"SpecialToken": {"id": "end", "type_id": 0}})
        template["special_tokens"]["end"] = {"id": "end", "ids": [2], "tokens": ["end"]}


def crlf_merges(folder: Path) -> None:
    path = folder / "merges.txt"
    path.write_bytes(re.sub(b"\n", b"\r\n", path.read_bytes()))


MERGES = ("gpt2 merges", "qwen merges")
MAP = "special_tokens_map.json"

VARIATIONS = [
    UNCHANGED,
    Variation("resaved with new tokens", resaved, JSON),
    Variation("tokens in the settings", listing(MARKS)),
    Variation("tokens that strip", listing(MARKS, lstrip=True, rstrip=True)),
    Variation(
        "plain words", listing(["river", "oak"], special=False, normalized=True, single_word=True)
    ),
    Variation("added_tokens.json", older_list),
    Variation("new roles", setting(SETTINGS, eos_token=MARKS[1], pad_token=MARKS[0])),
    Variation(
        "own roles",
        setting(SETTINGS, turn_token=MARKS[1], extra_special_tokens={"open_token": MARKS[0]}),
    ),
    Variation(
        "additional tokens", setting(SETTINGS, additional_special_tokens=MARKS), JSON + MERGES
    ),
    Variation("roles in the map", setting(MAP, sep_token={"content": MARKS[1], "lstrip": True})),
    Variation("tokens in the map", setting(MAP, additional_special_tokens=MARKS), JSON + MERGES),
    Variation("split special tokens", setting(SETTINGS, split_special_tokens=True), JSON + MERGES),
    Variation("batches", batched, JSON),
    Variation("lengths", setting(SETTINGS, model_max_length=5, padding_side="left")),
    Variation("BOS by flag", setting(SETTINGS, add_bos_token=True, bos_token=END), MERGES),
    Variation(
        "no BOS by flag", setting(SETTINGS, add_bos_token=False), ("llama pieces", "gemma pieces")
    ),
    Variation("leading space", setting(SETTINGS, add_prefix_space=True), ("gpt2 merges",)),
    Variation("not legacy", setting(SETTINGS, legacy=False), ("llama pieces",)),
    Variation("CRLF", crlf_merges, MERGES),
    Variation(
        "BOS flag off", setting(SETTINGS, add_bos_token=False), WITH_BOS, noted="add_bos_token"
    ),
    Variation(
        "BOS flag on", setting(SETTINGS, add_bos_token=True), ("gpt2 json",), noted="add_bos_token"
    ),
    Variation("new BOS", setting(SETTINGS, bos_token=MARKS[0]), WITH_BOS, noted="post_processor"),
    Variation("gap in the ids", listing(MARKS, gap=3), JSON + MERGES, noted="<|im_start|>"),
    Variation("other flags", stripping_end, WITH_BOS, noted="otherwise"),
    Variation("replaced list", replaced_list, noted="added_tokens.json"),
    Variation("other EOS in the map", setting(MAP, eos_token=MARKS[1]), JSON, noted=MAP),
    Variation("EOS flag", setting(SETTINGS, add_eos_token=True), noted="add_eos_token", inert=True),
    Variation("EOS appended", appending_eos, WITH_BOS, noted="post_processor", inert=True),
    Variation("dropout", with_dropout, JSON, noted="dropout", inert=True),
]
