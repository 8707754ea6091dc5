"""Write GGUF files with llama.cpp's own tools to FOLDER/gguf, after the two scripts of checkpoints.

Usage: ggufs.py FOLDER LLAMA_CPP_SOURCES, with `llama-quantize` and `llama-gguf-split` on the PATH.
"""

import json
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from families import CASES, LLAMA, PHI3, Case, write_case, write_checkpoint
from gguf import GGUFReader
from huggingface_hub import snapshot_download

# Each family, but no case that needs what the converter leaves out: Mistral's and Qwen's window,
# Gemma's query scale, and the rotary base and epsilon of a `glm` config. Nor one that needs what
# llama.cpp passes over, which is YaRN's own gain and ramp.
TWINS = [
    *("vicuna", "llama-biases", "llama-linear", "llama3", "llama-yarn"),
    *("mistral", "qwen2", "qwen3", "gemma2", "gemma3", "phi3", "phi3-long"),
    *("gpt2", "bloom", "glm", "glm4", "chatglm"),
]
MIXES = ["Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q5_0", "Q4_K_M", "Q4_K_S", "Q4_0"]
WIDE = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 16}
MIX_CASES = {
    "wide": Case("llama", LLAMA | WIDE, scale=0.052),
    "fused": Case("phi3", PHI3 | WIDE | {"tie_word_embeddings": True}),
    "narrow": Case("llama", LLAMA | WIDE | {"hidden_size": 96}),
}


def convert(sources: Path, checkpoint: Path | str, file: Path) -> None:
    arguments = ["convert", str(checkpoint), "--outtype", "f32", "--outfile", str(file)]
    with patch("sys.argv", arguments):
        runpy.run_path(str(sources / "convert_hf_to_gguf.py"), run_name="__main__")


def write_twin(case: Path, file: Path) -> None:
    """The GGUF must give what transformers gave for the checkpoint."""
    twin = json.loads(case.read_text()) | {"model": str(file)}
    file.with_suffix(".json").write_text(json.dumps(twin))


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, capture_output=True)


def quantize(full: Path, mix: str) -> dict[str, str]:
    """The type that llama.cpp gave each matrix."""
    file = full.with_stem(f"{full.stem}-{mix}")
    run("llama-quantize", full, file, mix)
    matrices = [tensor for tensor in GGUFReader(file).tensors if len(tensor.shape) == 2]
    return {tensor.name: tensor.tensor_type.name.lower() for tensor in matrices}


def main(root: Path, sources: Path) -> None:
    sys.path.insert(0, str(sources))
    folder = root / "gguf"
    (folder / "mixes").mkdir(parents=True, exist_ok=True)
    for name in TWINS:
        tiny = root / "families" / name
        # llama.cpp's converter takes only byte-level vocabularies that it knows.
        if CASES[name].vocabulary == "bytes":
            tiny = folder / "checkpoints" / name
            write_case(replace(CASES[name], vocabulary="smollm2"), tiny)
        convert(sources, tiny, folder / f"{name}.gguf")
        write_twin(tiny.with_suffix(".json"), folder / f"{name}.gguf")
    run("llama-gguf-split", "--split-max-tensors", "12", folder / "qwen3.gguf", folder / "split")
    write_twin(root / "families/qwen3.json", next(folder.glob("split-00001-*.gguf")))

    for name in ("SmolLM2-135M", "SmolLM2-135M-Instruct"):
        patterns = ["*.json", "*.txt", "*.safetensors"]
        checkpoint = snapshot_download(f"HuggingFaceTB/{name}", allow_patterns=patterns)
        convert(sources, checkpoint, folder / f"{name}.gguf")
        write_twin(root / "real" / f"{name}.json", folder / f"{name}.gguf")
    for mix in ("Q8_0", "Q4_0"):
        quantize(folder / "SmolLM2-135M.gguf", mix)

    for name, case in MIX_CASES.items():
        full = folder / "mixes" / f"{name}.gguf"
        write_checkpoint(case, full.with_suffix(""))
        convert(sources, full.with_suffix(""), full)
        types = {mix: quantize(full, mix) for mix in MIXES}
        full.with_suffix(".json").write_text(json.dumps(types))
    for mix in ("Q2_K", "Q3_K_M", "Q4_1", "IQ4_NL"):
        quantize(folder / "mixes/wide.gguf", mix)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
