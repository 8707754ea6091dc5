"""Write LoRAs as peft saves them, and the answers of its merge_and_unload(), to FOLDER/adapters."""

import copy
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from families import CASES, CLEAR_LEAD, REQUESTS, write_checkpoint
from oracle import Json, Oracle, chat_requests
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

REAL = "HuggingFaceTB/SmolLM2-135M"
TEMPLATE = (
    "{% for turn in messages %}<|{{ turn.role }}|>{{ turn.content }}{% endfor %}<|assistant|>"
)
ALL = {"target_modules": "all-linear"}
ENDS = ["embed_tokens", "lm_head"]


@dataclass(frozen=True)
class Adapter:
    """A LoRA for one of the tiny checkpoints, or for the real model."""

    base: str
    config: Json = field(default_factory=dict)
    # It adds tokens and a chat template, and is saved with its tokenizer.
    resized: bool = False
    safetensors: bool = True
    dtype: torch.dtype = torch.float32


PATTERNS = {
    "rank_pattern": {r"layers\.1\..*_proj": 6, "q_proj": 2, "^model.layers.0.mlp.up_proj": 3},
    "alpha_pattern": {"v_proj": 2.5, "1.mlp.down_proj": 20, "proj": 99},
}

ADAPTERS = {
    "usual": Adapter("llama3"),
    "patterns": Adapter("qwen2", ALL | PATTERNS),
    "rslora": Adapter("mistral", ALL | PATTERNS | {"use_rslora": True}, safetensors=False),
    "some-layers": Adapter(
        "gemma3",
        {
            "target_modules": ["q_proj", "up_proj"],
            "layers_to_transform": [1, 5],
            "exclude_modules": ["5.mlp.up_proj"],
            "modules_to_save": ["norm", "q_norm"],
        },
    ),
    "pattern-target": Adapter("gemma3-vision", {"target_modules": r"^(?!.*mlp).*_proj"}),
    "biases": Adapter("llama-biases", {"bias": "all", "modules_to_save": ["mlp"]}),
    "lora-bias": Adapter("llama-biases", ALL | {"bias": "lora_only", "lora_bias": True}),
    "fused": Adapter("phi3", ALL, dtype=torch.bfloat16),
    "by-head": Adapter("bloom", ALL | {"init_lora_weights": "orthogonal"}),
    "interleaved": Adapter("glm4", ALL | {"init_lora_weights": "mica"}),
    "conv1d": Adapter("gpt2", {"target_modules": ["c_attn", "c_proj", "c_fc", "wpe"]}),
    "conv1d-bin": Adapter(
        "gpt2-bin", {"target_modules": ["c_proj", "lm_head"], "bias": "all"}, safetensors=False
    ),
    "ends": Adapter("llama3", {"target_modules": ENDS}),
    "ends-resized": Adapter("llama3", {"target_modules": ENDS}, resized=True),
    "saved-resized": Adapter("llama3", {"modules_to_save": ENDS}, resized=True),
    "tied-embedding": Adapter("gemma2", {"target_modules": ["embed_tokens"]}),
    "tied-ends": Adapter("llama-tied", {"target_modules": ENDS}),
    "tied-ends-kept": Adapter("qwen3", {"target_modules": ENDS, "ensure_weight_tying": True}),
    "tied-saved-output": Adapter("qwen3", {"modules_to_save": ["lm_head"]}),
    "tied-saved-embedding": Adapter("gpt2", {"modules_to_save": ["wte"]}, resized=True),
    "tied-saved-kept": Adapter("qwen3", {"modules_to_save": ENDS, "ensure_weight_tying": True}),
    "tied-resized": Adapter("gpt2", resized=True),
    "tied-mixed": Adapter(
        "llama-tied", {"target_modules": ["embed_tokens"], "modules_to_save": ["lm_head"]}
    ),
    "real": Adapter(REAL, ALL | {"r": 16, "lora_alpha": 32, "modules_to_save": ["norm"]}),
}


def load_base(name: str, folder: Path) -> tuple[Any, Any]:
    if name == REAL:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        return model, AutoTokenizer.from_pretrained(name)
    oracle, _ = write_checkpoint(CASES[name], folder / "bases" / name)
    oracle.model.name_or_path = str(folder / "bases" / name)
    return oracle.model, oracle.tokenizer


def save(adapter: Adapter, base: Any, folder: Path) -> None:
    """Move every weight that training would, and save the result."""
    settings = {"task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 7} | adapter.config
    model = get_peft_model(copy.deepcopy(base), LoraConfig(**copy.deepcopy(settings)))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += torch.randn_like(parameter) * (0.01 if adapter.base == REAL else 0.1)
    model.to(adapter.dtype).save_pretrained(folder, safe_serialization=adapter.safetensors)


def write_case(name: str, adapter: Adapter, root: Path) -> None:
    """Write the adapter and its answers, from the first seed whose greedy tokens are clear."""
    folder = root / name
    requests = REQUESTS[:4] + REQUESTS[6:8]
    for seed in range(20):
        base, tokenizer = load_base(adapter.base, root)
        torch.manual_seed(seed)
        if adapter.resized:
            tokenizer.add_tokens(["<|assistant|>", "<|system|>", "unbeliev"], special_tokens=True)
            tokenizer.chat_template = TEMPLATE
            tokenizer.save_pretrained(folder)
            base.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=8, mean_resizing=False)
        save(adapter, base, folder)
        oracle = Oracle(PeftModel.from_pretrained(base, folder).merge_and_unload(), tokenizer)
        chats = chat_requests()[:2] if adapter.resized else []
        oracle.write_case(folder.with_suffix(".json"), str(folder), requests + chats)
        if oracle.narrowest_lead > CLEAR_LEAD:
            return
    raise RuntimeError(f"every seed gives {name} a near tie")


def main(root: Path) -> None:
    for name, adapter in ADAPTERS.items():
        write_case(name, adapter, root / "adapters")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
