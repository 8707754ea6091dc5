"""Write GGUF files with llama.cpp's own tools to FOLDER/gguf, after the two scripts of checkpoints.

Usage: ggufs.py FOLDER LLAMA_CPP_SOURCES, with `llama-quantize` and `llama-gguf-split` on the PATH.
"""

import json
import runpy
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch
from families import (
    CASES,
    LLAMA,
    PHI3,
    Case,
    edit_config,
    take_weights,
    write_case,
    write_checkpoint,
)
from gguf import GGUFReader
from huggingface_hub import snapshot_download
from safetensors.torch import save_file
from vocabularies import SentencePieces


def with_merges(folder: Path) -> None:
    """Gemma 4's converter reads a vocabulary only from a `tokenizer.json`."""
    SentencePieces(leading_space=False).with_merges().save_pretrained(folder)
    (folder / "tokenizer.model").unlink()


def with_unused_keys(folder: Path) -> None:
    """The two layers that share the first two's keys and values have projections too."""
    with_merges(folder)
    tensors = take_weights(folder)
    for layer in (2, 3):
        for part in ("k_proj", "v_proj", "k_norm"):
            own, shared = (f"model.layers.{n}.self_attn.{part}.weight" for n in (layer, layer - 2))
            tensors[own] = -tensors[shared]
    save_file(tensors, folder / "model.safetensors")


def with_draft_layer(folder: Path) -> None:
    """A copy of the last layer is there for multi-token prediction, as in the published Qwen3.5."""
    tensors, config = take_weights(folder), json.loads((folder / "config.json").read_text())
    last, width = f"model.layers.{config['num_hidden_layers'] - 1}.", config["hidden_size"]
    own = (name for name in tensors if name.startswith(last))
    draft = {name.replace(last, "mtp.layers.0."): tensors[name].clone() for name in own}
    draft["mtp.fc.weight"] = torch.ones(width, 2 * width)
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        draft[f"mtp.{norm}.weight"] = torch.ones(width)
    save_file(tensors | draft, folder / "model.safetensors")
    edit_config(folder, lambda config: config | {"mtp_num_hidden_layers": 1})


def configured(case: Case, **changes: object) -> Case:
    return replace(case, config=case.config | changes)


# Each family, but no case that needs what the converter leaves out: Mistral's and Qwen's window,
# Gemma's query scale, and the rotary base and epsilon of a `glm` config. Nor one that needs what
# llama.cpp passes over, which is YaRN's own gain and ramp.
TWINS = [
    *("vicuna", "llama-biases", "llama-linear", "llama3", "llama-yarn"),
    *("mistral", "qwen2", "qwen3", "gemma2", "gemma3", "phi3", "phi3-long"),
    *("gpt2", "bloom", "glm", "glm4", "chatglm"),
    *("granite", "granitemoe", "mixtral", "qwen3-moe", "olmoe", "gpt-oss", "olmo2", "olmo3"),
    *("smollm3", "ministral3", "gemma4", "gemma4-small", "gemma4-moe", "qwen3_5", "qwen3_5-moe"),
]
# The twins whose checkpoint the converter cannot take as it is, or that try more of the format.
ALTERED = {
    **{
        name: replace(CASES[name], vocabulary="smollm2")
        for name in ("llama3", "gpt2", "bloom", "glm", "glm4", "chatglm")
    },
    "qwen3-moe": replace(CASES["qwen3-moe"], vocabulary="bytes"),
    # The converter writes this epsilon whatever the config says.
    "olmoe": configured(CASES["olmoe"], rms_norm_eps=1e-5),
    "gemma4": replace(CASES["gemma4"], rewrite=with_merges),
    "gemma4-small": replace(CASES["gemma4-small"], rewrite=with_unused_keys),
    "gemma4-moe": replace(CASES["gemma4-moe"], rewrite=with_merges),
    "qwen3_5-moe": replace(CASES["qwen3_5-moe"], rewrite=with_draft_layer),
}
OPTIONS = {"qwen3_5": ["--no-mtp"], "qwen3_5-moe": ["--fuse-gate-up-exps"]}
MIXES = ["Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q5_0", "Q4_K_M", "Q4_K_S", "Q4_0"]
MIXES += ["IQ4_NL", "IQ4_XS", "Q3_K_M", "Q2_K"]
WIDE = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 16}
MIX_CASES = {
    "wide": Case("llama", LLAMA | WIDE, scale=0.052),
    "fused": Case("phi3", PHI3 | WIDE | {"tie_word_embeddings": True}),
    "narrow": Case("llama", LLAMA | WIDE | {"hidden_size": 96}),
    # llama.cpp has rules of its own for exactly eight experts.
    "eight-experts": configured(CASES["mixtral"], hidden_size=256, num_local_experts=8),
    "recurrent": configured(
        replace(CASES["qwen3_5-moe"], rewrite=with_draft_layer),
        hidden_size=256,
        num_experts=3,
        moe_intermediate_size=256,
        shared_expert_intermediate_size=256,
    ),
    "layer-inputs": configured(
        replace(CASES["gemma4-small"], rewrite=with_merges),
        hidden_size=256,
        hidden_size_per_layer_input=64,
    ),
}


def convert(sources: Path, checkpoint: Path | str, file: Path, *options: str) -> None:
    arguments = ["convert", str(checkpoint), "--outtype", "f32", "--outfile", str(file), *options]
    with patch("sys.argv", arguments):
        runpy.run_path(str(sources / "convert_hf_to_gguf.py"), run_name="__main__")


def convert_case(sources: Path, case: Case, checkpoint: Path, file: Path, *options: str) -> None:
    """The converter knows a pre-tokenizer by its published vocabulary, so it is told ours."""
    told = patch("conversion.base.TextModel.get_vocab_base_pre", return_value="gpt-2")
    with told if case.vocabulary == "bytes" else nullcontext():
        convert(sources, checkpoint, file, *options)


def write_twin(case: Path, file: Path) -> None:
    """The GGUF must give what transformers gave for the checkpoint."""
    twin = json.loads(case.read_text()) | {"model": str(file)}
    file.with_suffix(".json").write_text(json.dumps(twin))


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, capture_output=True)


def quantize(full: Path, mix: str) -> dict[str, str]:
    """The type that llama.cpp gave each matrix that runs."""
    file = full.with_stem(f"{full.stem}-{mix}")
    run("llama-quantize", full, file, mix)
    tensors = GGUFReader(file).tensors
    drafts = tuple(tensor.name.split("nextn")[0] for tensor in tensors if "nextn" in tensor.name)
    types = {}
    for tensor in tensors:
        # The gate of a shared expert is one row, which is written as a vector.
        is_matrix = len(tensor.shape) > 1 or "gate_inp_shexp" in tensor.name
        if is_matrix and "conv1d" not in tensor.name and not tensor.name.startswith(drafts):
            types[tensor.name] = tensor.tensor_type.name.lower()
    return types


def main(root: Path, sources: Path) -> None:
    sys.path.insert(0, str(sources))
    folder = root / "gguf"
    (folder / "mixes").mkdir(parents=True, exist_ok=True)
    for name in TWINS:
        case, tiny = ALTERED.get(name, CASES[name]), root / "families" / name
        if name in ALTERED:
            tiny = folder / "checkpoints" / name
            write_case(case, tiny)
        convert_case(sources, case, tiny, folder / f"{name}.gguf", *OPTIONS.get(name, []))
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
        convert_case(sources, case, full.with_suffix(""), full)
        types = {mix: quantize(full, mix) for mix in MIXES}
        full.with_suffix(".json").write_text(json.dumps(types))
    quantize(folder / "mixes/wide.gguf", "TQ2_0")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
