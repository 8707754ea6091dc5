"""Chat templates, and the places where a model keeps one."""

from collections.abc import Callable
from pathlib import Path

from . import setting

# These are read from llama.cpp's sources.
PUBLISHED = [
    "Qwen-Qwen2.5-7B-Instruct",
    "google-gemma-2-2b-it",
    "microsoft-Phi-3.5-mini-instruct",
    "mistralai-Mistral-Nemo-Instruct-2407",
]

OWN = {
    "marks": "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}",
    "labels": "{{ bos_token or '' }}{% for m in messages %}{{ m.role | upper }}: {{ m.content }}"
    "{{ eos_token if m.role == 'assistant' else ' ' }}{% endfor %}"
    "{% if add_generation_prompt %}ASSISTANT:{% endif %}",
    "variables": "{% if tools is not none %}tools{% endif %}{% for m in messages %}"
    "{{ m.role }}{{ unk_token or '=' }}{{ m.content | trim }}{{ pad_token or '.' }}{% endfor %}"
    "{% if add_generation_prompt %}assistant{{ unk_token or '=' }}{% endif %}",
    "blocks": "{% for m in messages %}\n  {% if m.role == 'user' %}\n### Question\n"
    "{{ m.content }}\n  {% else %}\n### Answer\n{% generation %}{{ m.content }}{% endgeneration %}"
    "{{ eos_token }}\n"
    "  {% endif %}\n{% endfor %}\n{% if add_generation_prompt %}\n### Answer\n{% endif %}",
}


def templates(sources: Path) -> dict[str, str]:
    folder = sources / "models/templates"
    return OWN | {name: (folder / f"{name}.jinja").read_text() for name in PUBLISHED}


def in_settings(folder: Path, template: object) -> None:
    setting("tokenizer_config.json", chat_template=template)(folder)


def in_file(folder: Path, template: str) -> None:
    in_settings(folder, "stale")
    (folder / "chat_template.jinja").write_text(template)


def in_list(folder: Path, template: str) -> None:
    named = {"tool_use": "other", "default": template}
    in_settings(folder, [{"name": name, "template": text} for name, text in named.items()])


PLACES: dict[str, Callable[[Path, str], None]] = {
    "the settings": in_settings,
    "a file": in_file,
    "a list": in_list,
}
