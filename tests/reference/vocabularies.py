"""Small vocabularies, and the SentencePiece library in the guise of a transformers tokenizer."""

import io
import itertools
import json
import random
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import sentencepiece
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import PreTrainedTokenizerFast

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


def training_lines() -> list[str]:
    draw = random.Random(0)
    return [draw.choice([" ", "  "]).join(draw.choices(WORDS, k=9)) for _ in range(500)]


def byte_level() -> Any:
    """Train a byte-level BPE that adds no BOS, as GPT-2's does not."""
    end = "<|endoftext|>"
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=384,
        special_tokens=[end],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(training_lines(), trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=end, eos_token=end)


def train(size: int, **options: Any) -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(training_lines()),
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

    def with_merges(self) -> Any:
        """The same pieces as Gemma 4 stores its own, which is with no space before a text."""
        ids = {self.processor.id_to_piece(index): index for index in range(self.size)}
        cuts = ((piece[:cut], piece[cut:]) for piece in ids for cut in range(1, len(piece)))
        merges = [(left, right) for left, right in cuts if left in ids and right in ids]
        tokenizer = Tokenizer(models.BPE(ids, merges, byte_fallback=True))
        tokenizer.normalizer = normalizers.Replace(" ", "\u2581")
        steps = [decoders.Replace("\u2581", " "), decoders.ByteFallback()]
        tokenizer.decoder = decoders.Sequence(steps)
        bos = [("<s>", self.bos_token_id)]
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=bos)
        return PreTrainedTokenizerFast(
            tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", unk_token="<unk>"
        )

    def save_pretrained(self, folder: Path) -> None:
        (folder / "tokenizer.model").write_bytes(self.model)
        marks = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
        described = {
            name: {"__type": "AddedToken", "content": mark} for name, mark in marks.items()
        }
        settings = {"add_bos_token": True, "legacy": False, "tokenizer_class": "LlamaTokenizer"}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings | described))
        (folder / "special_tokens_map.json").write_text(json.dumps(marks))
