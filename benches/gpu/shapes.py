"""The networks that are timed, as a config for Corvid and transformers and a GGUF for llama.cpp."""

import json
import random
import struct
from dataclasses import dataclass
from pathlib import Path

CONTEXT = 4096


@dataclass(frozen=True)
class Shape:
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    vocabulary: int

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
        ends = {"token_embd": table, "output_norm": (self.width,), "output": table}
        names = ((index, name) for index in range(self.layers) for name in layer)
        return ends | {f"blk.{index}.{name}": layer[name] for index, name in names}

    def write_gguf(self, path: Path) -> None:
        """Random f16 weights and no vocabulary. Every tensor's size keeps the next one aligned."""
        metadata: dict[str, str | int | float] = {
            "general.architecture": "llama",
            "tokenizer.ggml.model": "none",
            "llama.vocab_size": self.vocabulary,
            "llama.context_length": CONTEXT,
            "llama.embedding_length": self.width,
            "llama.feed_forward_length": self.mlp_width,
            "llama.block_count": self.layers,
            "llama.attention.head_count": self.heads,
            "llama.attention.head_count_kv": self.kv_heads,
            "llama.attention.layer_norm_rms_epsilon": 1e-5,
        }
        tensors, offset = self.tensors(), 0
        header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
        header += b"".join(gguf_text(key) + gguf_value(value) for key, value in metadata.items())
        for name, dims in tensors.items():
            is_f16 = len(dims) == 2
            layout = struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, is_f16, offset)
            header += gguf_text(f"{name}.weight") + layout
            offset += 2 * dims[0] * dims[1] if is_f16 else 4 * dims[0]
        draw, count = random.Random(0), 2 * max(self.width, self.mlp_width)
        noise = struct.pack(f"<{count}e", *(draw.uniform(-0.02, 0.02) for _ in range(count)))
        with path.open("wb") as file:
            file.write(header + bytes(-len(header) % 32))
            for columns, *rows in tensors.values():
                if not rows:
                    file.write(struct.pack("<f", 1.0) * columns)
                    continue
                for start in draw.choices(range(0, count, 2), k=rows[0]):
                    file.write(noise[start : start + 2 * columns])


def gguf_text(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def gguf_value(value: str | int | float) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", 8) + gguf_text(value)
    return struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)


SHAPES = {
    "vicuna-7b": Shape(4096, 11008, 32, 32, 32, 32000),
    "llama-3.1-8b": Shape(4096, 14336, 32, 32, 8, 128256),
    # For trying the script itself.
    "tiny": Shape(256, 512, 2, 4, 2, 512),
}
