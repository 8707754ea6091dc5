"""The work that the proof times. On random weights each byte is a token."""

import json
import random
import string
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Size:
    """Enough to keep an H100 busy for seconds, or as little as tries the script."""

    main_shape: str
    second_shape: str
    layers_test: str
    short_items: int
    prefixes: int
    prefix_tokens: int
    items_per_prefix: int
    mc_items: int
    streams: int
    depth: int
    steps: int
    rows: int


FULL = Size(
    "llama-3.1-8b", "vicuna-7b", "real_width", 2000, 16, 1500, 100, 160, 64, 2000, 128, 4096
)
TINY = Size("tiny", "tiny", "small_width", 3, 2, 70, 2, 2, 2, 20, 2, 32)

TASKS = ["short", "prefixes", "mc"]


def write_tasks(folder: Path, size: Size) -> list[Path]:
    draw = random.Random(0)

    def text(tokens: int) -> str:
        return "".join(draw.choices(string.ascii_lowercase, k=tokens))

    def item(prefix: str) -> dict[str, Any]:
        return {"context": prefix + text(50), "choices": [" a", " b", " c", " d"]}

    prefixes = [text(size.prefix_tokens) for _ in range(size.prefixes)]
    lines = Path(__file__).with_name("mc.jsonl").read_text().splitlines()
    tasks = [
        [item("") for _ in range(size.short_items)],
        [item(prefix) for prefix in prefixes for _ in range(size.items_per_prefix)],
        [json.loads(line) for line in lines[: size.mc_items]],
    ]
    paths = [folder / f"{name}.jsonl" for name in TASKS]
    for path, items in zip(paths, tasks, strict=True):
        path.write_text("".join(json.dumps(own | {"answer": 0}) + "\n" for own in items))
    return paths
