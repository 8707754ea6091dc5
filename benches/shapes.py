"""The networks that are timed, as a config for Corvid and transformers and a GGUF for llama.cpp."""

import json
import math
import random
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

CONTEXT = 4096

# Each tensor's dimensions, with the inputs first, by llama.cpp's name without its ending.
Tensors = dict[str, tuple[int, ...]]
ENDINGS = {"ssm_a": "", "ssm_dt": ".bias"}
Value = str | int | float | list[int]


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


def quantized(code: int, weights: int, size: int, *factors: float, last: bool = False) -> Format:
    """Blocks of random bytes, whose f16 factors come first or last."""
    halves = struct.pack(f"<{len(factors)}e", *factors)

    def block(draw: random.Random) -> bytes:
        rest = draw.randbytes(size - len(halves))
        return rest + halves if last else halves + rest

    return Format(code, weights, size, block)


FORMATS = {
    "f16": Format(1, 1, 2, lambda draw: struct.pack("<e", draw.uniform(-0.02, 0.02))),
    "bf16": Format(30, 1, 2, lambda draw: struct.pack("<f", draw.uniform(-0.02, 0.02))[2:]),
    "q8_0": quantized(8, 32, 34, 2e-4),
    "q3_k": quantized(11, 256, 110, 2e-4, last=True),
    "q4_k": quantized(12, 256, 144, 7e-5, 5e-4),
    "q5_k": quantized(13, 256, 176, 3e-5, 5e-4),
    "q6_k": quantized(14, 256, 210, 1e-5, last=True),
    "iq2_xxs": quantized(16, 256, 66, 2e-4),
    "iq2_xs": quantized(17, 256, 74, 2e-4),
    "iq3_xxs": quantized(18, 256, 98, 1e-4),
    "iq3_s": quantized(21, 256, 110, 1e-4),
    "iq2_s": quantized(22, 256, 82, 2e-4),
    "iq4_xs": quantized(23, 256, 136, 1e-5),
}


@dataclass(frozen=True)
class Shape:
    architecture: ClassVar[str] = "llama"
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

    def layer_tensors(self, _layer: int) -> Tensors:
        square, kv = (self.width, self.width), self.width // self.heads * self.kv_heads
        return {
            "attn_norm": (self.width,),
            "attn_q": square,
            "attn_k": (self.width, kv),
            "attn_v": (self.width, kv),
            "attn_output": square,
            "ffn_norm": (self.width,),
        } | self.mlp_tensors()

    def mlp_tensors(self) -> Tensors:
        widening = (self.width, self.mlp_width)
        return {"ffn_gate": widening, "ffn_up": widening, "ffn_down": widening[::-1]}

    def tensors(self) -> Tensors:
        table = (self.width, self.vocabulary)
        tensors = {"token_embd": table, "output_norm": (self.width,)}
        tensors |= {} if self.tied else {"output": table}
        for layer in range(self.layers):
            tensors |= {
                f"blk.{layer}.{name}": dims for name, dims in self.layer_tensors(layer).items()
            }
        return tensors

    def hyperparameters(self) -> dict[str, Value]:
        return {
            "vocab_size": self.vocabulary,
            "context_length": CONTEXT,
            "embedding_length": self.width,
            "feed_forward_length": self.mlp_width,
            "block_count": self.layers,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.layer_norm_rms_epsilon": 1e-5,
        }

    def tensor_type(self, name: str, precision: str) -> str:
        """The mixes follow llama.cpp's rules. An IQ2 or IQ3 type takes every layer's matrices."""
        if precision in ("f16", "bf16", "q8_0"):
            return precision
        main = precision.removesuffix("_m")
        if not name.startswith("blk."):
            return "q6_k" if name == "output" or self.tied else main
        _, number, part = name.split(".")
        layer, eighth = int(number), self.layers // 8
        is_value, is_down = part in ("attn_v", "attn_qkv"), part == "ffn_down"
        sensitive = layer < eighth or layer >= 7 * self.layers // 8 or (layer - eighth) % 3 == 2
        match precision:
            case "q4_k_m" if sensitive and (is_value or is_down):
                return "q6_k"
            case "q3_k_m" if (is_value and layer < 2) or (is_down and layer < self.layers // 16):
                return "q5_k"
            case "q3_k_m" if is_value or is_down or part == "attn_output":
                return "q4_k"
            case "iq4_xs" if is_value and self.heads >= 4 * self.kv_heads:
                return "q5_k"
            case "iq4_xs" if is_down and layer < eighth:
                return "q5_k"
        return main

    def write_gguf(self, path: Path, precision: str = "f16", tokenizer: Path | None = None) -> None:
        """Random weights, with another GGUF's tokenizer. Each tensor keeps the next aligned."""
        metadata: dict[str, Value] = {"general.architecture": self.architecture}
        metadata |= {
            f"{self.architecture}.{key}": own for key, own in self.hyperparameters().items()
        }
        entries = [gguf_text(key) + gguf_value(value) for key, value in metadata.items()]
        no_tokenizer = [gguf_text("tokenizer.ggml.model") + gguf_value("none")]
        entries += tokenizer_entries(tokenizer) if tokenizer else no_tokenizer
        tensors, offset, draw = self.tensors(), 0, random.Random(0)
        header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(entries)) + b"".join(entries)
        formats = {
            name: FORMATS[self.tensor_type(name, precision)]
            for name, dims in tensors.items()
            if len(dims) == 2 and not name.endswith("conv1d")
        }
        for name, dims in tensors.items():
            form = formats.get(name)
            layout = struct.pack(
                f"<I{len(dims)}QIQ", len(dims), *dims, form.code if form else 0, offset
            )
            header += gguf_text(name + ENDINGS.get(name.split(".")[-1], ".weight")) + layout
            offset += form.size(math.prod(dims)) if form else 4 * math.prod(dims)
        longest = max(tensors[name][0] for name in formats)
        noise = {form: form.noise(2 * longest, draw) for form in dict.fromkeys(formats.values())}
        with path.open("wb") as file:
            file.write(header + bytes(-len(header) % 32))
            for name, dims in tensors.items():
                if not (form := formats.get(name)):
                    # A recurrent layer's rate of decay is negative.
                    file.write(
                        struct.pack("<f", -0.1 if name.endswith("ssm_a") else 1.0) * math.prod(dims)
                    )
                    continue
                for first in draw.choices(range(0, longest, form.weights), k=dims[1]):
                    file.write(noise[form][form.size(first) : form.size(first + dims[0])])


@dataclass(frozen=True)
class HybridShape(Shape):
    """Qwen3.5, in which three layers in four are recurrent. It is only written as a GGUF."""

    architecture: ClassVar[str] = "qwen35"
    head_size: int = 256
    state_heads: int = 16
    state_size: int = 128

    def layer_tensors(self, layer: int) -> Tensors:
        inner, queries = self.state_heads * self.state_size, self.heads * self.head_size
        recurrent: Tensors = {
            "attn_qkv": (self.width, 3 * inner),
            "attn_gate": (self.width, inner),
            "ssm_conv1d": (4, 3 * inner),
            "ssm_dt": (self.state_heads,),
            "ssm_a": (self.state_heads,),
            "ssm_beta": (self.width, self.state_heads),
            "ssm_alpha": (self.width, self.state_heads),
            "ssm_norm": (self.state_size,),
            "ssm_out": (inner, self.width),
        }
        attention: Tensors = {
            "attn_q": (self.width, 2 * queries),
            "attn_k": (self.width, self.kv_heads * self.head_size),
            "attn_v": (self.width, self.kv_heads * self.head_size),
            "attn_output": (queries, self.width),
            "attn_q_norm": (self.head_size,),
            "attn_k_norm": (self.head_size,),
        }
        norms: Tensors = {"attn_norm": (self.width,), "post_attention_norm": (self.width,)}
        return norms | (attention if layer % 4 == 3 else recurrent) | self.mlp_tensors()

    def hyperparameters(self) -> dict[str, Value]:
        return super().hyperparameters() | {
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "rope.dimension_count": self.head_size // 4,
            "rope.dimension_sections": [11, 11, 10, 0],
            "ssm.conv_kernel": 4,
            "ssm.inner_size": self.state_heads * self.state_size,
            "ssm.state_size": self.state_size,
            "ssm.time_step_rank": self.state_heads,
            "ssm.group_count": self.state_heads,
        }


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


def gguf_value(value: Value) -> bytes:
    if isinstance(value, list):
        return struct.pack(f"<IIQ{len(value)}i", 9, 5, len(value), *value)
    if isinstance(value, str):
        return struct.pack("<I", 8) + gguf_text(value)
    return struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)


SHAPES = {
    "vicuna-7b": Shape(4096, 11008, 32, 32, 32, 32000),
    "llama-3.1-8b": Shape(4096, 14336, 32, 32, 8, 128256),
    "llama-3.2-1b": Shape(2048, 8192, 16, 32, 8, 128256, tied=True),
    "smollm2-1.7b": Shape(2048, 8192, 24, 32, 32, 49152, tied=True),
    # The model has 248,320 tokens, but llama.cpp ships only this smaller vocabulary.
    "qwen3.5-0.8b": HybridShape(1024, 3584, 24, 8, 2, 151936, tied=True),
    # For trying the script itself.
    "tiny": Shape(256, 512, 2, 4, 2, 512),
}
