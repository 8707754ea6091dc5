"""Write what sentencepiece and tiktoken make of 10,000 varied strings to FOLDER/token-ids.

Usage: token_ids.py FOLDER LLAMA_CPP_SOURCES. Llama's real vocabulary comes from those sources.
"""

import base64
import json
import random
import sys
from collections.abc import Callable
from pathlib import Path

import sentencepiece
import tiktoken
from gguf import GGUFReader
from oracle import Json
from sentencepiece import sentencepiece_model_pb2 as proto
from transformers import AutoTokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode
from vocabularies import LIKE_LLAMA, WORDS, train

GLM4_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SCRIPTS = [(32, 126), (97, 122), (160, 591), (880, 1279), (1536, 1791), (0x4E00, 0x5200)]


def varied_strings() -> list[str]:
    draw = random.Random(0)

    def letters(low: int, high: int) -> str:
        return "".join(chr(draw.randint(low, high)) for _ in range(draw.randint(1, 7)))

    makers: list[Callable[[], str]] = [
        lambda: draw.choice(WORDS),
        lambda: " " + draw.choice(WORDS).upper(),
        lambda: draw.choice(" \n\t-=.*") * draw.randint(1, 40),
        lambda: draw.choice(
            [" ", "\r\n", "\u2581", "\u00a0", "\0", "e\u0301", "'ll", "<0x41>", "@@"]
        ),
        lambda: str(draw.randrange(10 ** draw.randint(1, 9))),
        lambda: letters(*draw.choice(SCRIPTS)),
        lambda: letters(0x1F300, 0x1F64F),
    ]
    return ["".join(make() for make in draw.choices(makers, k=n % 14)) for n in range(10_000)]


def llama_model(sources: Path) -> bytes:
    """The 32,000 pieces of Llama 2 and Vicuna, as a `tokenizer.model`."""
    fields = GGUFReader(sources / "models/ggml-vocab-llama-spm.gguf").fields
    columns = [
        fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "scores", "token_type")
    ]
    model = proto.ModelProto.FromString(train(384, **LIKE_LLAMA))
    del model.pieces[:]
    for piece, score, kind in zip(*columns, strict=True):
        model.pieces.add(piece=piece, score=score, type=kind)
    return bytes(model.SerializeToString())


def write(folder: Path, model: bytes, config: Json, encode: Callable[[str], list[int]]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.model").write_bytes(model)
    (folder / "config.json").write_text(json.dumps(config))
    cases = [(text, encode(text)) for text in varied_strings()]
    (folder / "cases.json").write_text(json.dumps(cases))


def main(root: Path, sources: Path) -> None:
    models = {
        "llama": llama_model(sources),
        "user-defined": train(384, user_defined_symbols=["\n\n", "@@", "ll"], **LIKE_LLAMA),
        "no-bytes": train(120, normalization_rule_name="identity"),
    }
    for name, model in models.items():
        encode = sentencepiece.SentencePieceProcessor(model_proto=model).encode
        write(root / "token-ids" / name, model, {"model_type": "llama"}, encode)

    spelled = {character: byte for byte, character in bytes_to_unicode().items()}
    tokens = AutoTokenizer.from_pretrained("openai-community/gpt2").convert_ids_to_tokens(
        list(range(50_256))
    )
    ranks = {
        bytes(spelled[character] for character in token): rank for rank, token in enumerate(tokens)
    }
    encoding = tiktoken.Encoding(
        "glm", pat_str=GLM4_PATTERN, mergeable_ranks=ranks, special_tokens={}
    )
    lines = b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items())
    write(root / "token-ids/tiktoken", lines, {"model_type": "chatglm"}, encoding.encode)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
