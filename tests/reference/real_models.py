"""Write transformers' answers for real checkpoints to FOLDER/real."""

import sys
from pathlib import Path

import torch
from oracle import LONG_TEXT, Oracle, chat_requests, text_requests
from transformers import AutoModelForCausalLM, AutoTokenizer

MODELS = [
    "HuggingFaceTB/SmolLM2-135M",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
]


def main(folder: Path) -> None:
    for name in MODELS:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        tokenizer = AutoTokenizer.from_pretrained(name)
        ids = tokenizer(LONG_TEXT).input_ids[: model.config.max_position_embeddings - 10]
        assert len(ids) > 1000
        requests = text_requests(str(tokenizer.decode(ids)))
        if tokenizer.chat_template:
            requests += chat_requests()
        case = folder / "real" / f"{name.split('/')[1]}.json"
        Oracle(model, tokenizer).write_case(case, name, requests)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
