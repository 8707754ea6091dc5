"""Write how transformers renders real models' chat templates to FOLDER/templates.

Usage: templates.py FOLDER LLAMA_CPP_SOURCES. The templates are all those in these sources.
"""

import ast
import json
import re
import sys
from pathlib import Path
from typing import Any

import jinja
from oracle import Json, chat
from transformers import AutoConfig, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M"
CHOICE = "table"


def system(text: str) -> list[Json]:
    return [{"role": "system", "content": text}]


CONVERSATIONS = [
    chat("Chair is to seat as desk is to?"),
    system("Be brief.") + chat("Hi"),
    chat(' Say "é" <b> & it\'s 日本 🦉\n\n', " é\n", "Again?"),
    system(" Two\n\nlines.\n") + chat("a", "-", "b", "m", "a"),
    chat("Why?", "<think>\nHm.\n</think>\n\nSo.", "Sure?"),
    chat("Go on.", "Once upon"),
]


def templates(sources: Path) -> dict[str, str]:
    files = sorted((sources / "models/templates").glob("*.jinja"))
    test = (sources / "tests/test-chat-template.cpp").read_text()
    literal = r'"(?:[^"\\\n]|\\.)*"'
    inline = re.findall(rf"^ *\/\* \.template_str= \*/ (?:U8C\()?((?:{literal}\s*)+)", test, re.M)
    return {path.stem: path.read_text() for path in files} | {
        f"test-{number}": ast.literal_eval(f"({text})") for number, text in enumerate(inline)
    }


def render(tokenizer: Any, messages: list[Json], **options: bool) -> str | None:
    try:
        text: str = tokenizer.apply_chat_template(
            messages,
            tokenize=False,
            enable_thinking=False,
            **options,
        )
    except Exception:
        return None
    return text


def case(tokenizer: Any, messages: list[Json]) -> Json:
    """Where the template refuses or drops the system's text, `merged` has it in the user's."""
    prompt = render(tokenizer, messages, add_generation_prompt=True)
    if messages[0]["role"] == "system" and messages[0]["content"].split()[0] not in (prompt or ""):
        first = chat(f"{messages[0]['content']}\n\n{messages[1]['content']}")
        return case(tokenizer, first + messages[2:]) | {"messages": messages, "merged": True}
    reply = [{"role": "assistant", "content": CHOICE}]
    replied = render(tokenizer, messages + reply, continue_final_message=True)
    found: Json = {"messages": messages, "prompt": prompt}
    if prompt is not None:
        found["ids"] = tokenizer(prompt, add_special_tokens=False).input_ids
        if replied is not None and replied.startswith(prompt):
            found["replied"] = replied
            found["replied_ids"] = tokenizer(replied, add_special_tokens=False).input_ids
    return found


def main(root: Path, sources: Path) -> None:
    folder = root / "templates"
    # This tokenizer puts a BOS before plain text, which a chat must not get.
    tokenizer = AutoTokenizer.from_pretrained(
        MODEL, add_bos_token=True, bos_token="<|im_start|>", pad_token="<empty_output>"
    )
    tokenizer.save_pretrained(folder / "model")
    AutoConfig.from_pretrained(MODEL).save_pretrained(folder / "model")
    cases = {}
    with jinja.pinned_date():
        for name, template in templates(sources).items():
            (folder / f"{name}.jinja").write_text(template)
            tokenizer.chat_template = template
            cases[name] = [case(tokenizer, messages) for messages in CONVERSATIONS]
    (folder / "cases.json").write_text(json.dumps({"choice": CHOICE, "templates": cases}))
    (folder / "jinja.json").write_text(jinja.recorded() + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).resolve())
