"""Small SentencePiece models, and that library in the guise of a transformers tokenizer."""

import io
import itertools
import json
import random
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import sentencepiece

TEXT = """the capital of France is Paris unbelievable Crate holds figs Once upon a time Hello world
people [1] [2] USER: ASSISTANT: Grüße 日本語 naïve answer assistant questions"""
WORDS = TEXT.split()

LIKE_LLAMA = {
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "byte_fallback": True,
    "split_digits": True,
    "allow_whitespace_only_pieces": True,
}


def train(size: int, **options: Any) -> bytes:
    draw = random.Random(0)
    lines = [draw.choice([" ", "  "]).join(draw.choices(WORDS, k=9)) for _ in range(500)]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


class SentencePieces:
    """A vocabulary of `size` pieces that adds BOS, as Llama's does."""

    size = 384
    bos_token_id = 1
    eos_token_id = 2

    def __init__(self, leading_space: bool = True) -> None:
        self.model = train(self.size, add_dummy_prefix=leading_space, **LIKE_LLAMA)
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=self.model)

    def __len__(self) -> int:
        return self.size

    def __call__(self, text: str, add_special_tokens: bool, **_: Any) -> SimpleNamespace:
        ids = self.processor.encode(text)
        # A piece ends where the text decoded so far does, or within the character that it starts.
        decoded = [self.processor.decode(ids[: count + 1]) for count in range(len(ids))]
        ends = [max(1, len(part.rstrip("\ufffd")) + part.endswith("\ufffd")) for part in decoded]
        if add_special_tokens:
            ids, ends = [self.bos_token_id, *ids], [0, *ends]
        return SimpleNamespace(input_ids=ids, offset_mapping=[(None, end) for end in ends])

    def decode(self, ids: list[int], **_: Any) -> str:
        """Unlike the library, spells out special pieces. The text must start with a letter."""
        text, letter = "", self.processor.piece_to_id("a")
        for special, run in itertools.groupby(ids, lambda token: token <= self.eos_token_id):
            if special:
                text += "".join(map(self.processor.id_to_piece, run))
            else:
                text += self.processor.decode([letter, *run])[1:]
        return text.lstrip(" ")

    def save_pretrained(self, folder: Path) -> None:
        (folder / "tokenizer.model").write_bytes(self.model)
        marks = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
        described = {
            name: {"__type": "AddedToken", "content": mark} for name, mark in marks.items()
        }
        settings = {"add_bos_token": True, "legacy": False, "tokenizer_class": "LlamaTokenizer"}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings | described))
        (folder / "special_tokens_map.json").write_text(json.dumps(marks))
