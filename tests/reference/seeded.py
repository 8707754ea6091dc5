"""Seeded weights that Rust can draw again, so that a checkpoint is recorded without them.

`tests/cli/seeded.rs` holds the same generator, and turns a recipe back into the file.
"""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

# A file's headers are far smaller than this, so more means that some weights were not found.
MOST_LITERAL_BYTES = 20_000


@dataclass(frozen=True)
class Draw:
    """The values of one parameter, spread in a bell around `centre` to at most twice `scale`."""

    seed: int
    count: int
    centre: float
    scale: float

    def values(self) -> Any:
        """Return them as f32, rounded so that they survive being stored as f16."""
        # Each value is SplitMix64's hash of the seed and its index.
        bits = np.arange(self.count, dtype=np.uint64) + np.uint64(self.seed << 32)
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        bell = bits.view(np.uint16).reshape(-1, 4).sum(axis=1) / 65536 - 2
        exact = self.centre + self.scale * bell
        return exact.astype(np.float32).astype(np.float16).astype(np.float32)


def recipe(content: bytes, draws: list[Draw]) -> dict[str, Any]:
    """Describe a weight file as its draws and, between them, its other bytes as Latin-1 text."""
    found = []
    for draw in draws:
        for name, dtype in (("f32", "<f4"), ("f16", "<f2")):
            stored = draw.values().astype(dtype).tobytes()
            start = content.find(stored)
            while start >= 0:
                part = [name, draw.seed, draw.count, draw.centre, draw.scale]
                found.append((start, start + len(stored), part))
                start = content.find(stored, start + len(stored))
    parts: list[Any] = []
    done = 0
    for start, end, part in sorted(found):
        parts += [content[done:start].decode("latin-1"), part]
        done = end
    parts.append(content[done:].decode("latin-1"))
    assert sum(len(part) for part in parts if isinstance(part, str)) < MOST_LITERAL_BYTES
    return {"sha256": hashlib.sha256(content).hexdigest(), "parts": [p for p in parts if p]}
