"""The keyword arguments of the calls. Each means what the flag of its name does."""

import os
from collections.abc import Mapping, Sequence
from typing import TypedDict

PathName = str | os.PathLike[str]

# Plain text, or messages that each have a role and a content.
Prompt = str | Sequence[Mapping[str, str]]


class ModelSettings(TypedDict, total=False):
    precision: str | Sequence[str]
    kv_precision: str | Sequence[str]
    adapter: PathName
    chat_template: PathName
    device: str | Sequence[str]
    endpoint: str
    threads: int
    kv_memory: int
    reasoning_tokens: int


class TaskSettings(TypedDict, total=False):
    limit: int
    seed: int
    source: str
    shots: int
    datasets: PathName
    chat: bool
    truncate: bool
    options: Mapping[str, object]


class RunSettings(ModelSettings, TaskSettings):
    pass


class CompareSettings(RunSettings, total=False):
    margin: float
    text: PathName
    text_window: int
    kl_tokens: int
    timing_rounds: int
    until_decided: bool


class BenchSettings(ModelSettings, total=False):
    prompt: int
    generate: int
    depths: Sequence[int]
    streams: Sequence[int]
    limit: int
    repeats: int
    out: PathName
