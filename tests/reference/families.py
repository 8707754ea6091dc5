"""Write a tiny random checkpoint of each family, and transformers' answers, to FOLDER/families.

FOLDER/recorded gets the same without the weights. The copy of it beside this script is what plain
`cargo test` reads.
"""

import json
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from oracle import LONG_TEXT, Json, Oracle, text_requests
from safetensors.torch import load_file, save_file
from seeded import Draw, recipe
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from vocabularies import SentencePieces, byte_level

Tensors = dict[str, torch.Tensor]

REQUESTS = text_requests(LONG_TEXT[:500])
# In nats. No kernel within the tests' tolerance can overturn a token that leads by this much.
CLEAR_LEAD = 2e-3

LLAMA = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-3,
}
STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 128, "rope_theta": 5000.0}
LLAMA3 = STRETCHED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONG_ROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0, 1.2, 1.5, 2.0, 2.5, 3.0],
    "long_factor": [9.0] * 6,
    "partial_rotary_factor": 0.75,
}
# The caps are low enough to be reached.
GEMMA = LLAMA | {"head_dim": 24, "query_pre_attn_scalar": 24, "sliding_window": 9}
GEMMA2 = GEMMA | {"attn_logit_softcapping": 4.0, "final_logit_softcapping": 6.0}
GEMMA3 = GEMMA | {
    "num_hidden_layers": 7,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
    },
}
GLM = LLAMA | {"head_dim": 16, "rope_parameters": {"rope_type": "default", "rope_theta": 5e4}}


def edit_config(folder: Path, edit: Callable[[Json], Json]) -> None:
    path = folder / "config.json"
    path.write_text(json.dumps(edit(json.loads(path.read_text()))))


def take_weights(folder: Path) -> Tensors:
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    path.unlink()
    return tensors


def old_spelling(folder: Path) -> None:
    """The config as transformers wrote it before version 5."""

    def edit(config: Json) -> Json:
        scaling = config.pop("rope_parameters")
        config.pop("layer_types", None)
        if local := scaling.get("sliding_attention"):
            config["rope_local_base_freq"] = local["rope_theta"]
            scaling = scaling["full_attention"]
        config["rope_theta"] = scaling.pop("rope_theta")
        scaling["type"] = scaling.pop("rope_type")
        return config | {"rope_scaling": scaling, "torch_dtype": config.pop("dtype")}

    edit_config(folder, edit)


def save_bin_shards(folder: Path, shards: list[Tensors]) -> None:
    weight_map: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        file = f"pytorch_model-{number:05}-of-{len(shards):05}.bin"
        torch.save(shard, folder / file)
        weight_map |= dict.fromkeys(shard, file)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))


def like_vicuna(folder: Path) -> None:
    """Two f16 `.bin` shards with rotary buffers, and a config with no rotary base."""
    tensors = {name: tensor.half() for name, tensor in take_weights(folder).items()}
    tensors |= {f"model.layers.{n}.self_attn.rotary_emb.inv_freq": torch.ones(8) for n in (0, 1)}
    items = sorted(tensors.items())
    save_bin_shards(folder, [dict(items[:9]), dict(items[9:])])
    kept = {
        *LLAMA,
        "architectures",
        "model_type",
        "vocab_size",
        "hidden_act",
        "tie_word_embeddings",
    }
    added = {"_name_or_path": "vicuna-7b-v1.5", "torch_dtype": "float16", "rope_scaling": None}
    edit_config(folder, lambda config: {key: config[key] for key in sorted(kept)} | added)


def shared_storage(folder: Path) -> None:
    """One `.bin` whose tensors are views on one storage, the matrices column by column."""
    tensors = take_weights(folder)
    storage = torch.cat([tensor.t().flatten() for tensor in tensors.values()])
    parts = storage.split([tensor.numel() for tensor in tensors.values()])
    views = {
        name.removeprefix("transformer."): part.view(tensor.t().shape).t()
        for (name, tensor), part in zip(tensors.items(), parts, strict=True)
    }
    torch.save(
        views | {"h.0.attn.bias": torch.ones(1, 1, 4, 4).bool()}, folder / "pytorch_model.bin"
    )


def redundant_output(folder: Path) -> None:
    tensors = take_weights(folder)
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    save_file(tensors, folder / "model.safetensors")


def with_vision(folder: Path) -> None:
    """Gemma 3 as the larger models ship: the text network inside another."""
    old_spelling(folder)
    tensors = {f"language_model.{name}": tensor for name, tensor in take_weights(folder).items()}
    save_file(tensors | {"vision_tower.probe": torch.ones(3)}, folder / "model.safetensors")
    edit_config(folder, lambda config: {"model_type": "gemma3", "text_config": config})


def inside(model_type: str, prefix: str, *others: str) -> Callable[[Path], None]:
    """The text network inside one that also sees images, with some tensors of the other parts."""

    def rewrite(folder: Path) -> None:
        tensors = take_weights(folder)
        tensors = {name.replace("model.", prefix, 1): tensor for name, tensor in tensors.items()}
        probes = {f"{other}.layers.0.input_layernorm.weight": torch.ones(3) for other in others}
        save_file(tensors | probes, folder / "model.safetensors")
        edit_config(folder, lambda config: {"model_type": model_type, "text_config": config})

    return rewrite


def like_first_gemma4(folder: Path) -> None:
    """The heads of its global layers as the published configs state them."""

    def edit(config: Json) -> Json:
        own = next(iter(config.pop("per_layer_config").values()))
        heads = {"num_global_key_value_heads": own.get("num_key_value_heads")}
        return config | heads | {"global_head_dim": own["head_dim"]}

    edit_config(folder, edit)
    inside("gemma4", "model.language_model.", "model.audio_tower")(folder)


def like_olmo3(folder: Path) -> None:
    """The published configs have one base, and a scaling that is for the global layers."""

    def edit(config: Json) -> Json:
        scaling = config.pop("rope_parameters")["full_attention"]
        return config | {"rope_theta": scaling.pop("rope_theta"), "rope_scaling": scaling}

    edit_config(folder, edit)


def like_chatglm(folder: Path) -> None:
    """The names in its makers' own code, which transformers does not ship."""
    renames = {
        "model.embed_tokens": "transformer.embedding.word_embeddings",
        "model.layers": "transformer.encoder.layers",
        "model.norm": "transformer.encoder.final_layernorm",
        "lm_head": "transformer.output_layer",
        "self_attn.q_proj": "self_attention.query_key_value",
        "self_attn.o_proj": "self_attention.dense",
        "gate_up_proj": "dense_h_to_4h",
        "down_proj": "dense_4h_to_h",
    }
    tensors, renamed = take_weights(folder), {}
    for name, tensor in tensors.items():
        if "q_proj" in name:
            tensor = torch.cat([tensors[name.replace("q_proj", f"{x}_proj")] for x in "qkv"])
        if "k_proj" not in name and "v_proj" not in name:
            for old, new in renames.items():
                name = name.replace(old, new)
            renamed[name] = tensor
    save_file(renamed, folder / "model.safetensors")
    edit_config(
        folder,
        lambda config: {
            "model_type": "chatglm",
            "architectures": ["ChatGLMModel"],
            "padded_vocab_size": config["vocab_size"],
            "vocab_size": config["vocab_size"],
            "hidden_size": 64,
            "ffn_hidden_size": 96,
            "num_layers": 2,
            "num_attention_heads": 4,
            "kv_channels": 16,
            "multi_query_attention": True,
            "multi_query_group_num": 2,
            "add_qkv_bias": True,
            "layernorm_epsilon": 1e-3,
            "rope_ratio": 5,
            "seq_length": 512,
        },
    )


@dataclass(frozen=True)
class Case:
    model_type: str
    config: Json = field(default_factory=dict)
    vocabulary: str = "pieces"
    rewrite: Callable[[Path], None] | None = None
    scale: float = 0.43
    # transformers holds experts fused, and by default saves them as the family first shipped.
    original_format: bool = True


def rope(kind: str, parameters: Json) -> Json:
    return {"rope_parameters": parameters | {"rope_type": kind}}


LINEAR = rope("linear", {"factor": 4.0, "rope_theta": 5000.0})
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
PHI3 = LLAMA | {"original_max_position_embeddings": 512}
GPT2 = {"n_embd": 48, "n_head": 4, "n_layer": 2, "n_positions": 512, "n_ctx": 512}
EXPERTS = LLAMA | {"num_local_experts": 5, "num_experts_per_tok": 2, "intermediate_size": 32}
QWEN_EXPERTS = {"num_experts": 5, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
GRANITE = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.3,
    "attention_multiplier": 0.125,
    "logits_scaling": 1.5,
    "rms_norm_eps": 0.05,
}
GPT_OSS = (
    EXPERTS | {"head_dim": 24, "sliding_window": 9} | rope("yarn", STRETCHED | {"truncate": False})
)
OLMO3 = LLAMA | {
    "num_hidden_layers": 4,
    "sliding_window": 9,
    "rope_parameters": {
        "full_attention": STRETCHED | {"rope_type": "yarn", "rope_theta": 5e5},
        "sliding_attention": {"rope_type": "default", "rope_theta": 5e5},
    },
}
MINISTRAL3 = (
    LLAMA
    | {"head_dim": 24}
    | rope("yarn", STRETCHED | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3})
)
GEMMA4 = LLAMA | {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 9,
    "final_logit_softcapping": 6.0,
}
GEMMA4_LARGE = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
NO_LAYER_INPUTS = {"hidden_size_per_layer_input": 0}
GEMMA4_SMALL = GEMMA4 | {
    "hidden_size_per_layer_input": 32,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
}
GEMMA4_EXPERTS = {
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 32,
}
QWEN3_5 = LLAMA | {
    "num_hidden_layers": 4,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 5000.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
QWEN3_5_MOE = QWEN3_5 | QWEN_EXPERTS | {"shared_expert_intermediate_size": 48}
QWEN_VISION = ("model.language_model.", "model.visual", "mtp")

CASES = {
    "vicuna": Case("llama", LLAMA | {"num_key_value_heads": 4}, rewrite=like_vicuna),
    "llama-biases": Case("llama", LLAMA | {"attention_bias": True, "mlp_bias": True}),
    "llama-tied": Case("llama", LLAMA | {"tie_word_embeddings": True}, rewrite=redundant_output),
    "llama-linear": Case("llama", LLAMA | LINEAR),
    "llama-linear-old": Case("llama", LLAMA | LINEAR, rewrite=old_spelling),
    "llama3": Case("llama", LLAMA | rope("llama3", LLAMA3), "bytes"),
    "llama3-old": Case("llama", LLAMA | rope("llama3", LLAMA3), rewrite=old_spelling),
    "llama-yarn": Case("llama", LLAMA | rope("yarn", STRETCHED)),
    "llama-yarn-old": Case(
        "llama",
        LLAMA | rope("yarn", STRETCHED | {"beta_fast": 8.0, "attention_factor": 1.3}),
        rewrite=old_spelling,
    ),
    "mistral": Case("mistral", LLAMA | {"head_dim": 24, "sliding_window": None}),
    "mistral-window": Case("mistral", LLAMA | {"sliding_window": 9}),
    "qwen2": Case("qwen2", LLAMA),
    "qwen2-window": Case("qwen2", LLAMA | QWEN_WINDOW, rewrite=old_spelling),
    "qwen3": Case("qwen3", LLAMA | {"head_dim": 24, "tie_word_embeddings": True}),
    "gemma2": Case("gemma2", GEMMA2, "bare-pieces"),
    "gemma2-scalar": Case("gemma2", GEMMA2 | {"query_pre_attn_scalar": 9}, "bare-pieces"),
    "gemma3": Case("gemma3_text", GEMMA3, "bare-pieces"),
    "gemma3-vision": Case("gemma3_text", GEMMA3, "bare-pieces", with_vision),
    "phi3": Case("phi3", PHI3 | {"sliding_window": 9}),
    "phi3-long": Case(
        "phi3", PHI3 | {"max_position_embeddings": 4096} | rope("longrope", LONG_ROPE)
    ),
    "gpt2": Case("gpt2", GPT2, "bytes"),
    "gpt2-bin": Case("gpt2", GPT2 | {"n_inner": 80}, rewrite=shared_storage),
    "bloom": Case("bloom", {"hidden_size": 48, "n_head": 6, "n_layer": 2}, "bytes"),
    "glm": Case("glm", LLAMA | {"head_dim": 16, "rms_norm_eps": 1e-5}, "bytes"),
    "glm4": Case("glm4", GLM, "bytes"),
    "chatglm": Case("glm", GLM, "bytes", like_chatglm),
    "granite": Case("granite", LLAMA | GRANITE, "bytes"),
    "granitemoe": Case("granitemoe", EXPERTS | GRANITE | {"tie_word_embeddings": True}, "bytes"),
    "granitemoe-fused": Case("granitemoe", EXPERTS | GRANITE, "bytes", original_format=False),
    "mixtral": Case("mixtral", EXPERTS),
    "mixtral-fused": Case("mixtral", EXPERTS | {"sliding_window": 9}, original_format=False),
    "qwen3-moe": Case("qwen3_moe", LLAMA | QWEN_EXPERTS | {"head_dim": 24, "norm_topk_prob": True}),
    "qwen3-moe-sparse": Case(
        "qwen3_moe", LLAMA | QWEN_EXPERTS | {"mlp_only_layers": [0]}, original_format=False
    ),
    "olmoe": Case("olmoe", EXPERTS | {"num_key_value_heads": 4}, "bytes"),
    "gpt-oss": Case("gpt_oss", GPT_OSS, "bytes"),
    "olmo2": Case("olmo2", LLAMA, "bytes"),
    "olmo3": Case("olmo3", OLMO3, "bytes"),
    "olmo3-old": Case("olmo3", OLMO3, "bytes", like_olmo3),
    "smollm3": Case("smollm3", LLAMA | {"num_hidden_layers": 4}, "bytes"),
    "ministral3": Case("ministral3", MINISTRAL3, "bytes"),
    "ministral3-vision": Case(
        "ministral3",
        MINISTRAL3,
        "bytes",
        inside("mistral3", "language_model.model.", "vision_tower"),
    ),
    "gemma4": Case("gemma4_text", GEMMA4_LARGE | NO_LAYER_INPUTS, "bare-pieces"),
    "gemma4-small": Case("gemma4_text", GEMMA4_SMALL, "bare-pieces"),
    "gemma4-moe": Case(
        "gemma4_text", GEMMA4_LARGE | NO_LAYER_INPUTS | GEMMA4_EXPERTS, "bare-pieces"
    ),
    "gemma4-vision": Case(
        "gemma4_text", GEMMA4_LARGE | NO_LAYER_INPUTS, "bare-pieces", like_first_gemma4
    ),
    "gemma4-unified": Case("gemma4_unified_text", GEMMA4_LARGE, "bare-pieces"),
    "gemma4-unified-vision": Case(
        "gemma4_unified_text",
        GEMMA4,
        "bare-pieces",
        inside("gemma4_unified", "model.language_model.", "model.embed_vision"),
    ),
    "qwen3_5": Case("qwen3_5_text", QWEN3_5, "bytes"),
    "qwen3_5-vision": Case("qwen3_5_text", QWEN3_5, "bytes", inside("qwen3_5", *QWEN_VISION)),
    "qwen3_5-moe": Case("qwen3_5_moe_text", QWEN3_5_MOE, "bytes"),
    "qwen3_5-moe-vision": Case(
        "qwen3_5_moe_text",
        QWEN3_5_MOE,
        "bytes",
        inside("qwen3_5_moe", *QWEN_VISION),
        original_format=False,
    ),
}


def make_tokenizer(kind: str) -> Any:
    if kind == "bytes":
        return byte_level()
    if kind == "smollm2":
        tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M")
        tokenizer.add_tokens(["<|user|>"], special_tokens=True)
        return tokenizer
    return SentencePieces(leading_space=kind == "pieces")


def drawn_parts(model: Any) -> Iterator[tuple[torch.Tensor, float]]:
    """Yield each run of values that every layout stores in one piece, and what to centre it on."""
    for name, parameter in model.named_parameters():
        if ".experts." in name and parameter.dim() == 3:
            pieces = len(parameter) * (2 if "gate_up" in name else 1)
            yield from ((piece, 0.0) for piece in parameter.data.view(pieces, -1))
        elif name.endswith("A_log"):
            # With this, a recurrent state lasts for some dozens of tokens.
            yield parameter.data, -2.5
        else:
            # A norm's weights stay around where transformers starts them, at 0 or 1.
            is_one = parameter.dim() == 1 and bool((parameter.data == 1).all())
            yield parameter.data, float(is_one)


def make_model(case: Case, tokenizer: Any, seed: int) -> tuple[Any, list[Draw]]:
    ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    settings = json.loads(json.dumps(case.config)) | ids | {"pad_token_id": None}
    if settings.get("hidden_size_per_layer_input"):
        settings["vocab_size_per_layer_input"] = len(tokenizer)
    config = AutoConfig.for_model(case.model_type, vocab_size=len(tokenizer), **settings)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    draws = []
    for number, (values, centre) in enumerate(drawn_parts(model), 1000 * seed):
        draws.append(Draw(number, values.numel(), centre, case.scale))
        stored = values.t() if case.rewrite is shared_storage else values
        stored.copy_(torch.from_numpy(draws[-1].values()).view(stored.shape))
    scalars = (buffer for name, buffer in model.named_buffers() if name.endswith("layer_scalar"))
    for layer, scalar in enumerate(scalars):
        scalar.fill_(0.5 + layer / 4)
    return model, draws


def write_checkpoint(case: Case, folder: Path, seed: int = 0) -> tuple[Oracle, list[Draw]]:
    tokenizer = make_tokenizer(case.vocabulary)
    model, draws = make_model(case, tokenizer, seed)
    shutil.rmtree(folder, ignore_errors=True)
    model.save_pretrained(folder, save_original_format=case.original_format)
    tokenizer.save_pretrained(folder)
    if case.rewrite:
        case.rewrite(folder)
    return Oracle(model, tokenizer), draws


def write_case(case: Case, folder: Path) -> list[Draw]:
    """Write the checkpoint and its answers, from the first seed whose greedy tokens are clear."""
    for seed in range(20):
        oracle, draws = write_checkpoint(case, folder, seed)
        oracle.write_case(folder.with_suffix(".json"), str(folder), REQUESTS)
        if oracle.narrowest_lead > CLEAR_LEAD:
            return draws
    raise RuntimeError(f"every seed gives {folder.name} a near tie")


def lines(value: Any, depth: int) -> str:
    """Return JSON with a line for each element, down to `depth` levels."""
    if depth == 0 or not isinstance(value, dict | list):
        return json.dumps(value)
    if isinstance(value, list):
        return "[\n" + ",\n".join(json.dumps(element) for element in value) + "\n]"
    fields = (f"{json.dumps(key)}: {lines(inner, depth - 1)}" for key, inner in value.items())
    return "{\n" + ",\n".join(fields) + "\n}"


def record(name: str, case: Case, checkpoint: Path, draws: list[Draw], recorded: Path) -> None:
    """Save what plain `cargo test` needs to write the checkpoint again and check its answers."""
    vocabulary = recorded / "vocabularies" / case.vocabulary
    vocabulary.mkdir(parents=True, exist_ok=True)
    make_tokenizer(case.vocabulary).save_pretrained(vocabulary)
    own = [path for path in sorted(checkpoint.iterdir()) if not (vocabulary / path.name).exists()]
    settings = [path for path in own if path.suffix == ".json"]
    weights = [path for path in own if path not in settings]
    described = {
        "vocabulary": case.vocabulary,
        "settings": {path.name: json.loads(path.read_text()) for path in settings},
        "weights": {path.name: recipe(path.read_bytes(), draws) for path in weights},
        "replies": json.loads(checkpoint.with_suffix(".json").read_text())["replies"],
    }
    (recorded / "cases").mkdir(exist_ok=True)
    (recorded / "cases" / f"{name}.json").write_text(lines(described, 4) + "\n")


def main(root: Path) -> None:
    recorded = root / "recorded"
    shutil.rmtree(recorded, ignore_errors=True)
    for name, case in CASES.items():
        checkpoint = root / "families" / name
        record(name, case, checkpoint, write_case(case, checkpoint), recorded)
    (recorded / "requests.json").write_text(lines(REQUESTS, 1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
