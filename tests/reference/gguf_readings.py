"""Write what llama.cpp makes of GGUF files to FOLDER/gguf-readings: token ids and perplexities.

Usage: gguf_readings.py FOLDER LLAMA_CPP_SOURCES, after ggufs.py, with llama.cpp's programs on the
PATH.
"""

import json
import random
import re
import struct
import subprocess
import sys
import unicodedata
from pathlib import Path
from typing import Any

from gguf import GGUFReader, GGUFValueType, GGUFWriter

Json = dict[str, Any]

VOCABULARIES = [
    *("llama-spm", "phi-3", "baichuan", "llama-bpe", "qwen2", "qwen35", "gpt-2", "aquila"),
    *("deepseek-llm", "deepseek-coder", "falcon", "mpt", "starcoder", "refact", "gemma-4"),
]
# Names that none of those has. Each is tried on Llama 3's tokens.
PRE_TOKENIZERS = [
    *("bloom", "viking", "dbrx", "seed-coder", "deepseek-v3", "tekken", "gpt-4o", "default"),
    *("olmo", "smaug-bpe"),
]
MARKS = [
    *("<s>", "</s>", "<unk>", "<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|end|>", "<|user|>"),
    *("<|eot_id|>", "<|begin_of_text|>", "<|EOT|>", "<｜end▁of▁sentence｜>", "<fim_prefix>"),
    *("<turn|>", "<|channel>", "<|return|>", "<|channel|>"),
    *("<think>", "<|fim_pad|>", "[PAD]", "<|", "|>", "ab", "bcd", "@@"),
]
WORDS = [
    "oak",
    "River",
    "McDonald",
    "don't",
    "I'LL",
    "naïve",
    "ÉCOLE",
    "e\u0301",
    "привет",
    "日本語",
]
SCRIPTS = [(32, 126), (160, 591), (880, 1023), (0x900, 0x97F), (0x3000, 0x30FF), (0x1F300, 0x1F64F)]
# Overlapping, blank and wrongly typed special tokens, each with its type.
ODD = {"ab": 4, "bcd": 4, "  ": 4, "\n\n": 4, "<think>": 4, "@@": 3, "<|user|>": 3}
ODD |= {"<|im_end|>": 1, "<|im_start|>": 1, "<|end|>": 4, "[PAD]": 5, "<|endoftext|>": 3}
HARMONY = dict.fromkeys(["<|start|>", "<|channel|>", "<|end|>", "<|return|>", "<|call|>"], 3)

YARN = {
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 4.0,
    "rope.scaling.original_context_length": 128,
}
# For a twin, the keys to set under its architecture's name. `None` removes one.
NETWORKS: dict[str, tuple[str, Json]] = {
    "plain": ("vicuna", {}),
    "no-base": ("vicuna", {"rope.freq_base": None, "rope.dimension_count": None}),
    "factor-alone": ("vicuna", {"rope.scaling.factor": 2.0}),
    "old-factor": ("vicuna", {"rope.scale_linear": 2.0}),
    "zero-factor": ("vicuna", {"rope.scaling.type": "linear", "rope.scaling.factor": 0.0}),
    "unscaled": ("vicuna", YARN | {"rope.scaling.type": "none"}),
    "longrope-factor": ("vicuna", YARN | {"rope.scaling.type": "longrope"}),
    "gain": ("vicuna", {"rope.scaling.attn_factor": 1.2}),
    "yarn": ("vicuna", YARN | {"rope.scaling.attn_factor": 1.2}),
    "yarn-no-factor": ("vicuna", YARN | {"rope.scaling.factor": None}),
    "yarn-no-context": ("vicuna", YARN | {"rope.scaling.original_context_length": None}),
    "yarn-gain": ("vicuna", YARN | {"rope.scaling.yarn_attn_factor": 0.8}),
    "yarn-ramp": (
        "vicuna",
        YARN | {"rope.scaling.yarn_beta_fast": 4.0, "rope.scaling.yarn_ext_factor": 0.5},
    ),
    "llama-window": ("vicuna", {"attention.sliding_window": 9}),
    "sizes-by-layer": ("vicuna", {"attention.head_count": [4, 4]}),
    "gemma2-no-caps": ("gemma2", {"attn_logit_softcapping": None, "final_logit_softcapping": None}),
    "gemma2-no-window": ("gemma2", {"attention.sliding_window": None}),
    "gemma2-scaled": ("gemma2", {"rope.scaling.factor": 2.0, "rope.freq_base_swa": 300.0}),
    "gemma3-no-local-base": ("gemma3", {"rope.freq_base_swa": None}),
    "gemma3-no-window": ("gemma3", {"attention.sliding_window": None}),
    "gemma3-pattern": ("gemma3", {"attention.sliding_window_pattern": 3}),
    "gemma3-caps": ("gemma3", {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 6.0}),
    "gemma3-yarn": ("gemma3", YARN | {"rope.scaling.attn_factor": 1.2}),
    "granite-no-scales": (
        "granite",
        dict.fromkeys(["attention.scale", "embedding_scale"]) | {"residual_scale": 0.0},
    ),
    "granite-no-rope": ("granite", {"rope.scaling.finetuned": False}),
    "qwen3-moe-no-width": (
        "qwen3-moe",
        {"expert_feed_forward_length": None, "feed_forward_length": 96},
    ),
    "gpt-oss-rounded": ("gpt-oss", {"rope.scaling.yarn_truncate": None}),
    "gpt-oss-local-base": (
        "gpt-oss",
        {"rope.scaling.yarn_truncate": None, "rope.freq_base_swa": 300.0},
    ),
    "olmo3-no-pattern": (
        "olmo3",
        {"attention.sliding_window_pattern": None, "rope.freq_base_swa": 300.0},
    ),
    "smollm3-no-pattern": ("smollm3", {"attention.rope_pattern": None}),
    "ministral3-ramp": (
        "ministral3",
        {"rope.scaling.yarn_beta_fast": 4.0, "rope.scaling.original_context_length": 40},
    ),
    "ministral3-gain": ("ministral3", {"rope.scaling.yarn_log_multiplier": 0.5}),
    "gemma4-defaults": ("gemma4", {"final_logit_softcapping": None, "rope.freq_base_swa": None}),
    "gemma4-shared": ("gemma4-small", {}),
    "qwen3_5-by-interval": ("qwen3_5-moe", {"attention.recurrent_layers": None}),
}
WINDOW = 128


def varied_text(parts: int) -> str:
    draw = random.Random(0)

    def part() -> str:
        low, high = draw.choice(SCRIPTS)
        kinds = [
            draw.choice(MARKS),
            draw.choice(["", " "]) + draw.choice(WORDS),
            draw.choice(" \n\t-=.") * draw.randint(1, 9),
            draw.choice([" ", "\r\n", "\u2581", "\u00a0", "\u2009", "'s", "<0x41>", "a", "cd"]),
            str(draw.randrange(10 ** draw.randint(1, 8))),
            "".join(chr(draw.randint(low, high)) for _ in range(draw.randint(1, 5))),
        ]
        return draw.choice(kinds)

    return "".join(part() for _ in range(parts)) + "."


def output(*command: str | Path) -> str:
    done = subprocess.run(command, check=True, capture_output=True)
    return (done.stdout + done.stderr).decode(errors="replace")


def token_ids(model: Path, text: Path) -> Json:
    def ids(*options: str) -> Any:
        flags = ["--ids", "--log-disable", "--no-escape", *options]
        return json.loads(output("llama-tokenize", "-m", model, "-f", text, *flags))

    log = output("llama-tokenize", "-m", model, "-p", "a")
    return {
        "model": str(model),
        "text": text.name,
        "ids": ids(),
        "literal": ids("--no-bos", "--no-parse-special"),
        "end_tokens": sorted(map(int, re.findall(r"EOG token += (\d+)", log))),
    }


def perplexity(model: Path, text: Path) -> float:
    exactly = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", "1"]
    sizes = ["-c", str(WINDOW), "-b", str(WINDOW)]
    # The program's logger sometimes loses its last lines at the exit.
    for _ in range(20):
        log = output("llama-perplexity", "-m", model, "-f", text, *exactly, *sizes)
        if found := re.search(r"Final estimate: PPL = (\S+)", log):
            return float(found[1])
    raise RuntimeError(log)


def with_pre_tokenizer(llama3: Path, name: str, file: Path) -> Path:
    def entry(value: str) -> bytes:
        return b"tokenizer.ggml.pre" + struct.pack("<IQ", 8, len(value)) + value.encode()

    file.write_bytes(llama3.read_bytes().replace(entry("llama-bpe"), entry(name), 1))
    return file


def edited(source: GGUFReader, changes: Json, file: Path) -> Path:
    """Copy a model with some keys set or removed."""
    values = {key: field.contents() for key, field in source.fields.items()} | changes
    writer = GGUFWriter(file, values.pop("general.architecture"))
    for key, value in values.items():
        if value is not None and not key.startswith("GGUF."):
            kind = GGUFValueType.UINT32 if type(value) is int else GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
    for tensor in source.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


def with_tokens(source: GGUFReader, special: dict[str, int]) -> Json:
    """Return keys that give a vocabulary these tokens, with these types."""
    tokens, kinds = (
        source.fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "token_type")
    )
    for offset, (text, kind) in enumerate(special.items()):
        place = tokens.index(text) if text in tokens else 260 + 5 * offset
        tokens[place], kinds[place] = text, kind
    return {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": kinds}


def main(root: Path, sources: Path) -> None:
    folder = root / "gguf-readings"
    folder.mkdir(exist_ok=True)
    twins = {twin: GGUFReader(root / f"gguf/{twin}.gguf") for twin, _ in NETWORKS.values()}

    files = [sources / f"models/ggml-vocab-{name}.gguf" for name in VOCABULARIES]
    llama3 = sources / "models/ggml-vocab-llama-bpe.gguf"
    files += [with_pre_tokenizer(llama3, name, folder / f"{name}.gguf") for name in PRE_TOKENIZERS]
    odd = with_tokens(twins["vicuna"], ODD)
    variants: dict[str, Json] = {
        "odd": {"tokenizer.ggml.add_bos_token": None},
        "odd-phi": {"general.name": "A-Phi-3"},
        "odd-bare": {"tokenizer.ggml.add_space_prefix": False, "tokenizer.ggml.bos_token_id": 999},
    }
    for name, changes in variants.items():
        files.append(edited(twins["vicuna"], odd | changes, folder / f"{name}.gguf"))
    harmony = with_tokens(twins["vicuna"], HARMONY)
    files.append(edited(twins["vicuna"], harmony, folder / "harmony.gguf"))
    text = varied_text(10_000)
    varied, unmarked = folder / "varied.txt", folder / "unmarked.txt"
    varied.write_bytes(text.encode())
    # In these two, builds older than our sources end a word at a combining mark.
    unmarked.write_bytes("".join(c for c in text if unicodedata.category(c)[0] != "M").encode())
    texts = {"tekken": unmarked, "gpt-4o": unmarked}
    cases = [token_ids(file, texts.get(file.stem, varied)) for file in files]
    (folder / "ids.json").write_text(json.dumps(cases))

    running = folder / "running.txt"
    running.write_bytes(f"<s>{varied_text(150)}\n".encode())
    perplexities = {}
    for name, (twin, changes) in NETWORKS.items():
        family = twins[twin].fields["general.architecture"].contents()
        changes = {f"{family}.{key}": value for key, value in changes.items()}
        file = edited(twins[twin], changes, folder / f"{name}.gguf")
        perplexities[name] = perplexity(file, running)
    case = {"window": WINDOW, "perplexities": perplexities}
    (folder / "perplexities.json").write_text(json.dumps(case))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
