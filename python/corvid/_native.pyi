from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from corvid._events import Listener
from corvid._settings import PathName, Prompt

VERSION: str

_WorkerCommand = tuple[str, list[str]]
_Settings = Mapping[str, Any]

class Error(Exception): ...
class BadInput(Error): ...

class Request:
    @staticmethod
    def score(prompt: Prompt, choices: Sequence[str]) -> Request: ...
    @staticmethod
    def generate(
        prompt: Prompt, stop: Sequence[str], max_tokens: int, temperature: float, seed: int
    ) -> Request: ...
    @staticmethod
    def loglikelihood(context: str, continuations: Sequence[str]) -> Request: ...
    @staticmethod
    def rolling(text: str) -> Request: ...
    def truncated_to_fit(self) -> Request: ...

class _Reply(TypedDict):
    logprobs: list[float]
    is_greedy: list[bool]
    best: int | None
    text: str | None
    cut_off: bool
    trace: str | None
    error: str | None

class Model:
    def __init__(
        self, name: str, settings: _Settings, worker: _WorkerCommand, listener: Listener
    ) -> None: ...
    def label(self) -> str: ...
    def answer(self, requests: Sequence[Request], listener: Listener) -> list[_Reply]: ...
    def run(
        self, tasks: Sequence[str], out: PathName | None, settings: _Settings, listener: Listener
    ) -> tuple[Path, str, str]: ...
    def chat_template(self) -> str: ...
    def render(self, prompt: Prompt, listener: Listener) -> str: ...

def main(arguments: Sequence[str], worker: _WorkerCommand) -> int: ...
def compare(
    sides: Sequence[PathName],
    tasks: Sequence[str] | None,
    out: PathName | None,
    settings: _Settings,
    worker: _WorkerCommand,
    listener: Listener,
) -> tuple[Path, str, str]: ...
def bench(
    model: str, settings: _Settings, worker: _WorkerCommand, listener: Listener
) -> tuple[str, str]: ...
