"""How configs spell the same network, and what people add to them."""

from collections.abc import Callable
from pathlib import Path

from oracle import Json

from . import UNCHANGED, Variation, editing, setting

CONFIG = "config.json"
SCALABLE = ("llama", "mistral", "qwen2", "qwen3", "gemma2", "glm", "glm4")
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def scaled(scaling: Json | None, **beside: object) -> Callable[[Path], None]:
    """Spell the rotary settings as transformers 4 did, with another scaling."""

    def apply(folder: Path) -> None:
        with editing(folder / CONFIG) as config:
            config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]
            config.update(beside, rope_scaling=scaling)

    return apply


def rope_parameters(scaling: Json) -> Callable[[Path], None]:
    def apply(folder: Path) -> None:
        with editing(folder / CONFIG) as config:
            config["rope_parameters"] = {"rope_theta": 777.0} | scaling

    return apply


def long_rope(kind: str) -> Callable[[Path], None]:
    factors = {"short_factor": [1 + pair / 4 for pair in range(8)], "long_factor": [9.0] * 8}
    lengths = {"original_max_position_embeddings": 512, "max_position_embeddings": 4096}
    return scaled({"type": kind} | factors, partial_rotary_factor=1.0, **lengths)


def without(*keys: str) -> Callable[[Path], None]:
    def apply(folder: Path) -> None:
        with editing(folder / CONFIG) as config:
            for key in keys:
                config.pop(key, None)

    return apply


def gemma3_as_published(folder: Path) -> None:
    without("rope_parameters", "layer_types", "_sliding_window_pattern")(folder)
    scaling = {"rope_type": "linear", "factor": 8.0}
    bases = {"rope_theta": 5e4, "rope_local_base_freq": 200.0}
    setting(CONFIG, rope_scaling=scaling, sliding_window_pattern=3, **bases)(folder)


DEFAULTED = ("rms_norm_eps", "layer_norm_epsilon", "hidden_act", "hidden_activation", "layer_types")
TRAINING = {
    "attention_dropout": 0.3,
    "resid_pdrop": 0.3,
    "gradient_checkpointing": True,
    "use_cache": False,
    "unsloth_version": "2025.1.1",
    "_attn_implementation_autoset": True,
    "best_loss": float("inf"),
}

VARIATIONS = [
    UNCHANGED,
    Variation("defaults", without(*DEFAULTED, "dtype", "architectures")),
    Variation("default rotation", without("rope_parameters", "partial_rotary_factor")),
    Variation("training keys", setting(CONFIG, **TRAINING)),
    Variation("sampling", setting("generation_config.json", do_sample=True, temperature=0.6)),
    Variation("many end tokens", setting("generation_config.json", eos_token_id=[*range(2, 200)])),
    Variation("no generation config", lambda folder: (folder / "generation_config.json").unlink()),
    Variation("null scaling", scaled(None), SCALABLE),
    Variation("empty scaling", setting(CONFIG, rope_scaling={}), SCALABLE),
    Variation("linear", scaled({"type": "linear", "factor": 2.0}), SCALABLE),
    Variation("dynamic", scaled({"type": "dynamic", "factor": 2.0}), SCALABLE),
    Variation("llama3", scaled(LLAMA3), SCALABLE),
    Variation("yarn", scaled(YARN), SCALABLE),
    Variation("yarn from the context", scaled({"type": "yarn", "factor": 2.0}), SCALABLE),
    Variation(
        "yarn with weights",
        rope_parameters(YARN | {"mscale": 1.0, "mscale_all_dim": 0.7}),
        SCALABLE,
    ),
    Variation(
        "untruncated yarn", rope_parameters(YARN | {"truncate": False, "beta_fast": 0}), SCALABLE
    ),
    Variation("longrope", long_rope("longrope"), ("llama", "phi3", "qwen2")),
    Variation("longrope called yarn", long_rope("yarn"), ("phi3",)),
    Variation("published Gemma 3", gemma3_as_published, ("gemma3_text",)),
    Variation(
        "Gemma 3 scaled again",
        setting(CONFIG, rope_scaling={"rope_type": "linear", "factor": 2.0}),
        ("gemma3_text",),
    ),
    Variation(
        "alternating window",
        setting(
            CONFIG,
            sliding_window=5,
            layer_types=["full_attention", "sliding_attention"],
            head_dim=24,
        ),
        ("mistral",),
    ),
    Variation(
        "idle window",
        setting(CONFIG, use_sliding_window=False, sliding_window=5, layer_types=None),
        ("qwen2", "qwen3"),
    ),
    Variation("attn_factor", scaled(YARN | {"attn_factor": 0.88}), SCALABLE, noted="attn_factor"),
    Variation(
        "two original contexts",
        scaled(YARN, original_max_position_embeddings=32),
        SCALABLE,
        noted="original_max_position_embeddings",
    ),
    Variation("two bases", setting(CONFIG, rope_theta=123.0), SCALABLE, noted="rope_theta"),
    Variation("foreign key", setting(CONFIG, qk_layernorm=True), noted="qk_layernorm"),
    Variation(
        "repetition penalty",
        setting("generation_config.json", repetition_penalty=1.3),
        noted="repetition_penalty",
    ),
    Variation(
        "proportional",
        rope_parameters({"rope_type": "proportional"}),
        SCALABLE,
        refused="proportional",
    ),
]
