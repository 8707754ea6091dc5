"""Write how transformers renders real models' chat templates to FOLDER/templates.

Usage: templates.py FOLDER LLAMA_CPP_SOURCES. The templates come from those sources.
"""

import json
import sys
from pathlib import Path

from oracle import chat
from transformers.utils.chat_template_utils import render_jinja_template

NAMES = [
    "meta-llama-Llama-3.1-8B-Instruct",
    "meta-llama-Llama-3.2-3B-Instruct",
    "Qwen-Qwen2.5-7B-Instruct",
    "Qwen-Qwen3-0.6B",
    "google-gemma-2-2b-it",
    "microsoft-Phi-3.5-mini-instruct",
    "mistralai-Mistral-Nemo-Instruct-2407",
]
PINNED_DATE = "26 Jul 2024"


def main(root: Path, sources: Path) -> None:
    turns = chat(' Say "é" <b> ', "é\n", "Again?")
    cases = []
    for name in NAMES:
        path = sources / "models/templates" / f"{name}.jinja"
        system = [] if "gemma" in name else [{"role": "system", "content": "Be brief."}]
        for messages in (turns[:1], system + turns):
            prompts, _ = render_jinja_template(
                [messages],
                chat_template=path.read_text(),
                add_generation_prompt=True,
                enable_thinking=False,
                date_string=PINNED_DATE,
                bos_token="<s>",
                eos_token="</s>",
            )
            cases.append({"template": str(path), "messages": messages, "prompt": prompts[0]})
    (root / "templates.json").write_text(json.dumps(cases))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).resolve())
