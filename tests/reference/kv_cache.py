"""Write llama.cpp's perplexity under each type of KV cache to FOLDER/kv-cache.

Usage: kv_cache.py FOLDER LLAMA_CPP_SOURCES, after ggufs.py, with `llama-perplexity` on the PATH.
"""

import json
import re
import sys
from pathlib import Path

from families import LLAMA, Case, write_checkpoint
from gguf_readings import output
from ggufs import convert_case
from oracle import LONG_TEXT, Json

# llama.cpp transforms no head of 96, and the keys of a head of 128 unlike its values. It keeps
# RoPE's pairs side by side in a Llama, and not in a Qwen.
NETWORKS = [("llama", 64), ("llama", 96), ("llama", 128), ("llama", 192), ("qwen3", 128)]
WINDOW = 256


def perplexity(model: Path, text: Path, cache: str) -> float:
    options = ["-ctk", cache, "-ctv", cache, "-fa", "on", "-c", str(WINDOW), "-b", str(WINDOW)]
    # The program's logger sometimes loses its last lines at the exit.
    for _ in range(20):
        log = output("llama-perplexity", "-m", model, "-f", text, "-t", "1", *options)
        if found := re.search(r"Final estimate: PPL = (\S+)", log):
            return float(found[1])
    raise RuntimeError(log)


def record(model: Path, text: Path, caches: list[str], tolerance: float) -> Json:
    return {
        "model": str(model),
        "text": str(text),
        "window": WINDOW,
        "tolerance": tolerance,
        "perplexities": {cache: perplexity(model, text, cache) for cache in caches},
    }


def main(root: Path, sources: Path) -> None:
    sys.path.insert(0, str(sources))
    folder = root / "kv-cache"
    folder.mkdir(parents=True, exist_ok=True)
    text = folder / "text.txt"
    text.write_text(LONG_TEXT[:1400])
    cases = []
    for family, size in NETWORKS:
        case = Case(family, LLAMA | {"head_dim": size})
        model = folder / f"{family}-{size}.gguf"
        write_checkpoint(case, model.with_suffix(""))
        convert_case(sources, case, model.with_suffix(""), model)
        cases.append(record(model, text, ["f32", "q8_0", "q4_0"], 5e-3))
    (folder / "cases.json").write_text(json.dumps(cases))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
