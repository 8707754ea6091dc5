"""Record what transformers prints for the small templates in jinja.txt, which has one a line.

Usage: jinja.py > jinja.json. A line without a tag is an expression, and `⏎` is a newline.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from unittest import mock

from transformers.utils.chat_template_utils import render_jinja_template

MESSAGES = [("system", " Be brief.\n"), ("user", 'It\'s "é" <b> & 日本\t🦉')]


@contextmanager
def pinned_date() -> Iterator[None]:
    with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = datetime(2024, 7, 26)
        yield


@pinned_date()
def rendered(template: str) -> str | None:
    messages = [{"role": role, "content": content} for role, content in MESSAGES]
    try:
        texts, _ = render_jinja_template(
            [messages],
            chat_template=template,
            add_generation_prompt=True,
            enable_thinking=False,
            bos_token="<s>",
            eos_token="</s>",
        )
    except Exception:
        return None
    return str(texts[0])


def recorded() -> str:
    lines = Path(__file__).with_suffix(".txt").read_text().replace("␍", "\r").split("\n")
    templates = [
        (line if "{%" in line or "{{" in line else f"{{{{ {line} }}}}").replace("⏎", "\n")
        for line in lines
        if line
    ]
    cases = (json.dumps([text, rendered(text)], ensure_ascii=False) for text in templates)
    messages = json.dumps(MESSAGES, ensure_ascii=False)
    return f'{{"messages": {messages}, "cases": [\n' + ",\n".join(cases) + "\n]}"


if __name__ == "__main__":
    print(recorded())
