"""Results, each as its own fields, as a pandas frame, and as a table in a notebook."""

from __future__ import annotations

import html
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from corvid._native import BadInput
from corvid._settings import Prompt

if TYPE_CHECKING:
    import pandas

Row = dict[str, Any]

_SHOWN_ROWS = 60


def _frame(rows: list[Row]) -> pandas.DataFrame:
    """A nested field becomes a column such as `condition.n`."""
    import pandas

    return pandas.json_normalize(rows)


def _cell(value: object) -> str:
    text = f"{value:.4f}" if isinstance(value, float) else "" if value is None else str(value)
    return html.escape(text)


def _interval(ci95: list[float] | None) -> Row:
    low, high = ci95 or (None, None)
    return {"ci95_low": low, "ci95_high": high}


class Table(ABC):
    @abstractmethod
    def rows(self) -> list[Row]:
        """Return a dictionary for each row."""

    def to_pandas(self) -> pandas.DataFrame:
        """Return the rows as a frame. This needs pandas."""
        return _frame(self.rows())

    def _repr_html_(self) -> str:
        rows = self.rows()
        shown = rows[:_SHOWN_ROWS]
        names = dict.fromkeys(key for row in shown for key in row if row[key] is not None)
        head = "".join(f"<th>{_cell(name)}</th>" for name in names)
        lines = ("".join(f"<td>{_cell(row.get(name))}</td>" for name in names) for row in shown)
        body = "".join(f"<tr>{line}</tr>" for line in lines)
        rest = f"<p>{len(shown)} of {len(rows)} rows</p>" if len(shown) < len(rows) else ""
        # These two classes keep a notebook from reading a model's dollar signs as mathematics.
        table = '<table class="tex2jax_ignore mathjax_ignore">'
        return f"{table}<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{rest}"


@dataclass(frozen=True)
class Scored:
    """The log-probability of each choice in nats, and the index of the likeliest."""

    prompt: Prompt
    choices: list[str]
    logprobs: list[float]
    best: int | None
    trace: str | None
    error: str | None

    def _rows(self) -> Iterator[Row]:
        for place, choice in enumerate(self.choices):
            logprob = self.logprobs[place] if self.logprobs else None
            score = {"choice": choice, "logprob": logprob, "best": place == self.best}
            yield {"prompt": self.prompt, **score, "trace": self.trace, "error": self.error}


@dataclass(frozen=True)
class Generated:
    """The text before any stop string. It is `cut_off` if `max_tokens` ended it."""

    prompt: Prompt
    text: str | None
    cut_off: bool
    trace: str | None
    error: str | None

    def _rows(self) -> Iterator[Row]:
        yield asdict(self)


Reply = TypeVar("Reply", Scored, Generated)


class Replies(list[Reply], Table):
    """A list of the replies, in order. As a table, it has a row for each choice or text."""

    def rows(self) -> list[Row]:
        return [{"request": place, **row} for place, own in enumerate(self) for row in own._rows()]


@dataclass(frozen=True, repr=False)
class _Printed(Table):
    """`text` is what the command prints, with its notes, and `json` holds every figure."""

    text: str
    json: dict[str, Any]

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        details = f"<summary>With the notes</summary><pre>{html.escape(self.text)}</pre>"
        return f"{super()._repr_html_()}<details>{details}</details>"


@dataclass(frozen=True, repr=False)
class Run(_Printed):
    """A finished run, with a row for each task and measure."""

    folder: Path

    def rows(self) -> list[Row]:
        return [
            {"task": task, **row}
            for task, summary in self.json.items()
            for row in _measures(summary["metrics"])
        ]

    def by(self, factor: str) -> pandas.DataFrame:
        """Return the measures at each level of a factor, for the tasks that have it."""
        rows = [
            {"task": task, factor: level, **row}
            for task, summary in self.json.items()
            for level, metrics in summary["by"].get(factor, {}).items()
            for row in _measures(metrics)
        ]
        if not rows:
            known = {name for summary in self.json.values() for name in summary["by"]}
            raise BadInput(f"no task has the factor {factor!r}; choose among {sorted(known)}")
        return _frame(rows)

    def trials(self) -> pandas.DataFrame:
        """Return a row for each trial of its tasks, as in `trials.jsonl`."""
        with open(self.folder / "trials.jsonl", "rb") as lines:
            return _frame([own for own in map(json.loads, lines) if own["task"] in self.json])


def _measures(metrics: dict[str, Any]) -> Iterator[Row]:
    for name, metric in metrics.items():
        published = {who: own["value"] for who, own in metric["references"].items()}
        score = {"value": metric["value"], "n": metric["n"], **_interval(metric["ci95"])}
        yield {"measure": name, **score, "chance": metric["chance"], **published}


@dataclass(frozen=True, repr=False)
class Comparison(_Printed):
    """A paired comparison, with a row for each side but the base, task and measure."""

    folder: Path

    def rows(self) -> list[Row]:
        return [
            {"side": pair["other"], "task": pair["task"], "measure": pair["metric"]}
            | {name: pair[name] for name in ("n", "base_value", "other_value", "delta")}
            | _interval(pair["ci95"])
            | {name: pair[name] for name in ("lost", "gained", "kl", "verdict")}
            for pair in self.json["pairs"]
        ]

    def sides(self) -> pandas.DataFrame:
        """Return a row for each side, with its size, speed and divergence from the base."""
        return _frame(self.json["sides"])


@dataclass(frozen=True, repr=False)
class Speed(_Printed):
    """What a benchmark measured, with a row for each setup and test."""

    def rows(self) -> list[Row]:
        return [
            {name: setup.get(name) for name in ("precision", "kv_precision", "threads")}
            | {name: test.get(name) for name in ("test", "tokens", "depth", "streams")}
            | {"tokens_per_s": test["tokens_per_s"]}
            | {name: test["spread"][name] for name in ("min", "max")}
            | {"peak_bytes": setup["peak_bytes"]}
            for setup in self.json["sweep"]
            for test in setup["tests"]
        ]
