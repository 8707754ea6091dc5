"""The five calls. Each hands its arguments to the library, and wraps the result."""

import json
import os
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

from corvid import _native
from corvid._events import Listener, OnEvent
from corvid._model import Model
from corvid._native import BadInput, Request
from corvid._program import WORKER
from corvid._results import Comparison, Generated, Replies, Run, Scored, Speed
from corvid._settings import (
    BenchSettings,
    CompareSettings,
    ModelSettings,
    PathName,
    Prompt,
    RunSettings,
)


def _loaded(model: Model | PathName, on_event: OnEvent | None) -> Model:
    return model if isinstance(model, Model) else Model(model, on_event=on_event)


def _names(names: PathName | Iterable[PathName]) -> list[str]:
    several = [names] if isinstance(names, str | os.PathLike | Model) else list(names)
    if any(isinstance(name, Model) for name in several):
        raise BadInput("this call loads each model in a process of its own; pass the name")
    return [os.fspath(name) for name in several]


def score(
    model: Model | PathName,
    requests: Iterable[tuple[Prompt, Sequence[str]]],
    *,
    strict: bool = True,
    on_event: OnEvent | None = None,
) -> Replies[Scored]:
    """Score pairs of a prompt and its choices, which are joined to it exactly as given.

    Pass many at once: what they share is computed once. A request that fails raises `BadInput`,
    or with `strict=False` has an `error`.
    """
    pairs = list(requests)
    if any(isinstance(pair, str) or len(pair) != 2 or isinstance(pair[1], str) for pair in pairs):
        raise BadInput("each request is a prompt and a list of choices; pass [(prompt, [..]), ..]")
    asked = [Request.score(prompt, list(choices)) for prompt, choices in pairs]
    replies = _loaded(model, on_event)._answer(asked, on_event, strict)
    return Replies(
        Scored(prompt, list(choices), own["logprobs"], own["best"], own["trace"], own["error"])
        for (prompt, choices), own in zip(pairs, replies, strict=True)
    )


def generate(
    model: Model | PathName,
    prompts: Iterable[Prompt],
    *,
    stop: str | Sequence[str] = (),
    max_tokens: int = 64,
    temperature: float = 0.0,
    seed: int = 0,
    strict: bool = True,
    on_event: OnEvent | None = None,
) -> Replies[Generated]:
    """Continue each prompt, greedily unless there is a `temperature`. `strict` is as for `score`.

    A draw depends on the `seed` and the prompt's place, so equal prompts give several samples.
    """
    listed = [prompts] if isinstance(prompts, str) else list(prompts)
    if any(isinstance(prompt, Mapping) for prompt in listed):
        raise BadInput("a chat is one prompt; pass [messages]")
    stops, seeds = [stop] if isinstance(stop, str) else list(stop), random.Random(seed)
    asked = [
        Request.generate(prompt, stops, max_tokens, temperature, seeds.getrandbits(64))
        for prompt in listed
    ]
    replies = _loaded(model, on_event)._answer(asked, on_event, strict)
    return Replies(
        Generated(prompt, own["text"], own["cut_off"], own["trace"], own["error"])
        for prompt, own in zip(listed, replies, strict=True)
    )


def run(
    model: Model | PathName,
    tasks: PathName | Iterable[PathName] = (),
    *,
    out: PathName | None = None,
    on_event: OnEvent | None = None,
    **settings: Unpack[RunSettings],
) -> Run:
    """Run tasks or task files, or else the short suite. The same call again resumes.

    It takes `limit`, `seed`, `source`, `shots`, `datasets`, `chat`, `truncate`, and a task's own
    `options`, such as `{"n": [1, 2], "forced-choice": True}`. With a model's name, it also
    takes what `Model` does.
    """
    rest: dict[str, Any] = dict(settings)
    if not isinstance(model, Model):
        own = {name: rest.pop(name) for name in ModelSettings.__annotations__ if name in rest}
        model = Model(model, on_event=on_event, **own)
    with model._call(on_event) as (native, listener):
        folder, text, figures = native.run(_names(tasks), out, rest, listener)
    return Run(text, json.loads(figures), folder.absolute())


def compare(
    models: PathName | Iterable[PathName] = (),
    tasks: PathName | Iterable[PathName] = (),
    *,
    runs: Iterable[Run | PathName] = (),
    out: PathName | None = None,
    on_event: OnEvent | None = None,
    **settings: Unpack[CompareSettings],
) -> Comparison:
    """Compare each model at each `precision`, or else finished `runs`. The first is the base.

    The default task is `digit-matrices`. It takes what `Model` and `run` do, and `margin`, `text`,
    `text_window`, `kl_tokens`, `timing_rounds` and `until_decided`. Runs take only a `margin`.
    """
    folders = _names([own.folder if isinstance(own, Run) else own for own in runs])
    models, tasks = _names(models), _names(tasks)
    if folders and (models or tasks):
        raise BadInput("finished runs have their own models and tasks; pass only the runs")
    asked = None if folders else tasks or ["digit-matrices"]
    with Listener(on_event) as listener:
        folder, text, figures = _native.compare(
            folders or models, asked, out, settings, WORKER, listener
        )
    return Comparison(text, json.loads(figures), folder.absolute())


def bench(
    model: PathName, *, on_event: OnEvent | None = None, **settings: Unpack[BenchSettings]
) -> Speed:
    """Time prefill, decoding and scoring, at each `precision` or on a server.

    It takes what `Model` does, and `prompt`, `generate`, `depths`, `streams`, `limit`, `repeats`
    and `out`. A length or a limit of 0 leaves its test out.
    """
    with Listener(on_event) as listener:
        text, figures = _native.bench(_names([model])[0], settings, WORKER, listener)
    return Speed(text, json.loads(figures))
