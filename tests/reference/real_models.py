"""Write transformers' answers for real checkpoints to FOLDER/real.

Usage: real_models.py FOLDER [--model NAME]
"""

import argparse
from datetime import datetime
from pathlib import Path
from unittest import mock

import torch
from oracle import LONG_TEXT, Oracle, chat_requests, text_requests
from transformers import AutoModelForCausalLM, AutoTokenizer

MODELS = [
    "HuggingFaceTB/SmolLM2-135M",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
]


def main(folder: Path, models: list[str]) -> None:
    for name in models:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        tokenizer = AutoTokenizer.from_pretrained(name)
        ids = tokenizer(LONG_TEXT).input_ids[: model.config.max_position_embeddings - 10]
        assert len(ids) > 1000
        requests = text_requests(str(tokenizer.decode(ids)))
        if tokenizer.chat_template:
            requests += chat_requests()
        case = folder / "real" / f"{name.split('/')[1]}.json"
        # Some templates state the date, and Corvid's is always this one.
        with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
            clock.now.return_value = datetime(2024, 7, 26)
            Oracle(model, tokenizer).write_case(case, name, requests)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("llama_cpp", nargs="?", help="not used")
    parser.add_argument("--model", help="another model, in place of the usual ones")
    args = parser.parse_args()
    main(args.folder, [args.model] if args.model else MODELS)
