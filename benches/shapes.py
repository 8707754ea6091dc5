"""The networks that are timed, as a config for Corvid and transformers and a GGUF for llama.cpp."""

import json
import random
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

CONTEXT = 4096


@dataclass(frozen=True)
class Format:
    """A block of so many weights in so many bytes, and how to draw one whose weights are small."""

    code: int
    weights: int
    block_bytes: int
    block: Callable[[random.Random], bytes]

    def size(self, weights: int) -> int:
        return weights // self.weights * self.block_bytes

    def noise(self, weights: int, draw: random.Random) -> bytes:
        return b"".join(self.block(draw) for _ in range(weights // self.weights))


FORMATS = {
    "f16": Format(1, 1, 2, lambda draw: struct.pack("<e", draw.uniform(-0.02, 0.02))),
    "bf16": Format(30, 1, 2, lambda draw: struct.pack("<f", draw.uniform(-0.02, 0.02))[2:]),
    "q8_0": Format(8, 32, 34, lambda draw: struct.pack("<e", 2e-4) + draw.randbytes(32)),
    "q4_k": Format(12, 256, 144, lambda draw: struct.pack("<2e", 7e-5, 5e-4) + draw.randbytes(140)),
    "q6_k": Format(14, 256, 210, lambda draw: draw.randbytes(208) + struct.pack("<e", 1e-5)),
}


@dataclass(frozen=True)
class Shape:
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    vocabulary: int
    tied: bool = False

    def write_config(self, folder: Path) -> None:
        config = {
            "model_type": "llama",
            "hidden_size": self.width,
            "intermediate_size": self.mlp_width,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": CONTEXT,
            "tie_word_embeddings": self.tied,
        }
        (folder / "config.json").write_text(json.dumps(config))

    def tensors(self) -> dict[str, tuple[int, ...]]:
        """By llama.cpp's names, with the inputs first."""
        square, kv = (self.width, self.width), self.width // self.heads * self.kv_heads
        layer: dict[str, tuple[int, ...]] = {
            "attn_norm": (self.width,),
            "attn_q": square,
            "attn_k": (self.width, kv),
            "attn_v": (self.width, kv),
            "attn_output": square,
            "ffn_norm": (self.width,),
            "ffn_gate": (self.width, self.mlp_width),
            "ffn_up": (self.width, self.mlp_width),
            "ffn_down": (self.mlp_width, self.width),
        }
        table = (self.width, self.vocabulary)
        ends = {"token_embd": table, "output_norm": (self.width,)}
        ends |= {} if self.tied else {"output": table}
        names = ((index, name) for index in range(self.layers) for name in layer)
        return ends | {f"blk.{index}.{name}": layer[name] for index, name in names}

    def tensor_type(self, name: str, precision: str) -> str:
        """Q4_K_M gives some tensors more bits, by llama.cpp's rule."""
        if precision != "q4_k_m":
            return precision
        if not name.startswith("blk."):
            return "q6_k" if name == "output" or self.tied else "q4_k"
        _, number, part = name.split(".")
        layer, eighth = int(number), self.layers // 8
        sensitive = layer < eighth or layer >= 7 * self.layers // 8 or (layer - eighth) % 3 == 2
        return "q6_k" if sensitive and part in ("attn_v", "ffn_down") else "q4_k"

    def write_gguf(self, path: Path, precision: str = "f16", tokenizer: Path | None = None) -> None:
        """Random weights, with another GGUF's tokenizer. Each tensor keeps the next aligned."""
        metadata: dict[str, str | int | float] = {
            "general.architecture": "llama",
            "llama.vocab_size": self.vocabulary,
            "llama.context_length": CONTEXT,
            "llama.embedding_length": self.width,
            "llama.feed_forward_length": self.mlp_width,
            "llama.block_count": self.layers,
            "llama.attention.head_count": self.heads,
            "llama.attention.head_count_kv": self.kv_heads,
            "llama.attention.layer_norm_rms_epsilon": 1e-5,
        }
        entries = [gguf_text(key) + gguf_value(value) for key, value in metadata.items()]
        no_tokenizer = [gguf_text("tokenizer.ggml.model") + gguf_value("none")]
        entries += tokenizer_entries(tokenizer) if tokenizer else no_tokenizer
        tensors, offset, draw = self.tensors(), 0, random.Random(0)
        header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(entries)) + b"".join(entries)
        formats = {name: FORMATS[self.tensor_type(name, precision)] for name in tensors}
        for name, dims in tensors.items():
            code = formats[name].code if len(dims) == 2 else 0
            layout = struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, code, offset)
            header += gguf_text(f"{name}.weight") + layout
            offset += formats[name].size(dims[0]) * dims[1] if len(dims) == 2 else 4 * dims[0]
        longest = max(self.width, self.mlp_width)
        noise = {form: form.noise(2 * longest, draw) for form in dict.fromkeys(formats.values())}
        with path.open("wb") as file:
            file.write(header + bytes(-len(header) % 32))
            for name, (columns, *rows) in tensors.items():
                if not rows:
                    file.write(struct.pack("<f", 1.0) * columns)
                    continue
                form = formats[name]
                for first in draw.choices(range(0, longest, form.weights), k=rows[0]):
                    file.write(noise[form][form.size(first) : form.size(first + columns)])


def tokenizer_entries(path: Path) -> list[bytes]:
    """A GGUF's metadata about its tokenizer, as it is stored."""
    data, entries = path.read_bytes(), []

    def number(at: int, size: int) -> int:
        return int.from_bytes(data[at : at + size], "little")

    def end_of(kind: int, at: int) -> int:
        if kind == 8:
            return at + 8 + number(at, 8)
        if kind != 9:
            return at + {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1}.get(kind, 8)
        end = at + 12
        for _ in range(number(at + 4, 8)):
            end = end_of(number(at, 4), end)
        return end

    start = 24
    for _ in range(number(16, 8)):
        kind_at = end_of(8, start)
        end = end_of(number(kind_at, 4), kind_at + 4)
        if data.startswith(b"tokenizer.", start + 8):
            entries.append(data[start:end])
        start = end
    return entries


def gguf_text(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def gguf_value(value: str | int | float) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", 8) + gguf_text(value)
    return struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)


SHAPES = {
    "vicuna-7b": Shape(4096, 11008, 32, 32, 32, 32000),
    "llama-3.1-8b": Shape(4096, 14336, 32, 32, 8, 128256),
    "llama-3.2-1b": Shape(2048, 8192, 16, 32, 8, 128256, tied=True),
    # For trying the script itself.
    "tiny": Shape(256, 512, 2, 4, 2, 512),
}
