"""How trainers and converters leave weight files."""

import json
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import torch
from families import Tensors, save_bin_shards, take_weights
from safetensors.torch import load_file, save_file

from . import UNCHANGED, Variation, editing, setting

SINGLE = "model.safetensors"
LLAMAS = ("llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text")
TIED = ("gemma2", "gemma3_text", "gpt2", "bloom")
EMBEDDINGS = ("embed_tokens.weight", "wte.weight", "word_embeddings.weight")


def rewriting(change: Callable[[Tensors], Tensors]) -> Callable[[Path], None]:
    return lambda folder: save_file(change(take_weights(folder)), folder / SINGLE)


def adding(extra: dict[str, tuple[int, ...]]) -> Callable[[Path], None]:
    return rewriting(lambda own: own | {name: torch.rand(*shape) for name, shape in extra.items()})


def renaming(rename: Callable[[str], str]) -> Callable[[Path], None]:
    return rewriting(lambda own: {rename(name): tensor for name, tensor in own.items()})


def with_head(
    make: Callable[[torch.Tensor], torch.Tensor], alone: bool = False
) -> Callable[[Path], None]:
    def change(tensors: Tensors) -> Tensors:
        name = next(name for name in tensors if name.endswith(EMBEDDINGS))
        embedding = tensors.pop(name) if alone else tensors[name]
        return tensors | {"lm_head.weight": make(embedding)}

    return rewriting(change)


def halves(tensors: Tensors) -> list[Tensors]:
    items = sorted(tensors.items())
    return [dict(items[::2]), dict(items[1::2])]


def older(tensors: Tensors) -> Tensors:
    return {name: tensor * 0.9 for name, tensor in tensors.items()}


def save_shards(folder: Path, shards: list[Tensors]) -> None:
    places: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors"
        save_file(shard, folder / file)
        places |= dict.fromkeys(shard, file)
    index = {"metadata": {}, "weight_map": places}
    (folder / f"{SINGLE}.index.json").write_text(json.dumps(index))


def bin_shards(folder: Path) -> None:
    save_bin_shards(folder, halves(take_weights(folder)))
    setting("pytorch_model.bin.index.json", metadata={})(folder)


def state_dict(folder: Path) -> None:
    """What `torch.save(model.state_dict())` writes, beside a trainer's other files."""
    state = OrderedDict(take_weights(folder))
    vars(state)["_metadata"] = OrderedDict({"": {"version": 1}})
    torch.save(state, folder / "pytorch_model.bin")
    torch.save({"lr": 1e-4}, folder / "training_args.bin")


def legacy_bin(folder: Path) -> None:
    """The format before PyTorch 1.6, with the buffers that models of that time saved."""
    buffers = {"h.0.attn.bias": torch.ones(1, 1, 3, 3).byte(), "position_ids": torch.arange(5)}
    state = OrderedDict(take_weights(folder) | buffers)
    torch.save(state, folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)


def like_dialogpt(tensors: Tensors) -> Tensors:
    return tensors | {"lm_head.decoder.weight": tensors["transformer.wte.weight"].clone()}


def parameters(folder: Path) -> None:
    state = {name: torch.nn.Parameter(tensor) for name, tensor in take_weights(folder).items()}
    torch.save(state, folder / "pytorch_model.bin")


def beside_bin(change: Callable[[Tensors], Tensors]) -> Callable[[Path], None]:
    return lambda folder: torch.save(
        change(load_file(folder / SINGLE)), folder / "pytorch_model.bin"
    )


def leftover_shard(folder: Path) -> None:
    tensors = take_weights(folder)
    save_shards(folder, halves(tensors))
    save_file(older(tensors), folder / "model-00001-of-00003.safetensors")


def overlay(folder: Path) -> None:
    tensors = take_weights(folder)
    save_shards(folder, [tensors, older(halves(tensors)[0])])


def stale_copy(folder: Path) -> None:
    overlay(folder)
    with editing(folder / f"{SINGLE}.index.json") as index:
        first, *others = (name for name, file in index["weight_map"].items() if "2-of" in file)
        index["weight_map"] |= dict.fromkeys(others, "model-00001-of-00002.safetensors")


def named_in_config(folder: Path) -> None:
    (folder / SINGLE).rename(folder / "tuned.safetensors")
    setting("config.json", transformers_weights="tuned.safetensors")(folder)


def adapter_beside(folder: Path) -> None:
    setting("adapter_config.json", peft_type="LORA", base_model_name_or_path="base")(folder)
    save_file({"lora_A.weight": torch.rand(4, 64)}, folder / "adapter_model.safetensors")


def with_teacher(tensors: Tensors) -> Tensors:
    return tensors | {f"ema.{name}": tensor for name, tensor in older(tensors).items()}


def stored_as(dtype: torch.dtype, norms: torch.dtype) -> Callable[[Path], None]:
    return rewriting(
        lambda own: {n: t.to(dtype if t.dim() == 2 else norms) for n, t in own.items()}
    )


QUERY = "model.layers.0.self_attn.q_proj"

VARIATIONS = [
    UNCHANGED,
    Variation("bf16", stored_as(torch.bfloat16, torch.bfloat16)),
    Variation("f16 with f32 norms", stored_as(torch.float16, torch.float32)),
    Variation("shards", lambda folder: save_shards(folder, halves(take_weights(folder)))),
    Variation("bin shards", bin_shards),
    Variation("state dict", state_dict),
    Variation("parameters", parameters),
    Variation("legacy bin", legacy_bin, inert=True),
    Variation("both formats", beside_bin(dict)),
    Variation("file named in the config", named_in_config),
    Variation(
        "no prefix", renaming(lambda name: name.removeprefix("transformer.")), ("gpt2", "bloom")
    ),
    Variation(
        "rotary buffers", adding({"model.layers.0.self_attn.rotary_emb.inv_freq": (8,)}), LLAMAS
    ),
    Variation("copied head", with_head(torch.clone), TIED),
    Variation("head alone", with_head(torch.clone, alone=True), TIED),
    Variation("torch.compile", renaming(lambda name: f"_orig_mod.{name}"), inert=True),
    Variation("DDP", renaming(lambda name: f"module.{name}"), inert=True),
    Variation(
        "activation checkpoints",
        renaming(lambda name: name.replace(".0.", ".0._checkpoint_wrapped_module.")),
        inert=True,
    ),
    Variation(
        "trained head", with_head(lambda own: own.flip(0)), TIED, noted="tie_word_embeddings"
    ),
    Variation("value head", adding({"v_head.summary.weight": (1, 64)}), noted="v_head"),
    Variation(
        "extra layer",
        adding({"model.layers.9.input_layernorm.weight": (64,)}),
        LLAMAS,
        noted="layers.9",
    ),
    Variation("DialoGPT's head", rewriting(like_dialogpt), ("gpt2",), noted="lm_head.decoder"),
    Variation("second network", rewriting(with_teacher), noted="'ema."),
    Variation("stale bin", beside_bin(older), noted="pytorch_model.bin"),
    Variation(
        "stale shards",
        lambda folder: save_shards(folder, halves(older(load_file(folder / SINGLE)))),
        noted="model-00001-of-00002",
    ),
    Variation("leftover shard", leftover_shard, noted="model-00001-of-00003"),
    Variation("overlay", overlay, noted="replaces"),
    Variation("adapter beside", adapter_beside, noted="adapter_model", inert=True),
    Variation("stale copy", stale_copy, refused="second copy"),
    Variation(
        "unmerged adapter",
        adding({f"{QUERY}.lora_A.default.weight": (4, 64)}),
        LLAMAS,
        refused="lora_A",
    ),
    Variation(
        "weight scales", adding({f"{QUERY}.weight_scale": (1,)}), LLAMAS, refused="weight_scale"
    ),
]
