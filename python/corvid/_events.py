"""What a call reports while it runs, and how that is shown."""

import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self


class CorvidWarning(UserWarning):
    """It names something that may make the results wrong."""


@dataclass(frozen=True)
class Notice:
    """It says what is being done, or names something that bears on the results."""

    text: str
    is_warning: bool


@dataclass(frozen=True)
class Progress:
    """How far one stage has come, in its `unit`."""

    stage: str
    unit: str
    done: int
    total: int


Event = Notice | Progress
OnEvent = Callable[[Event], object]


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


class Listener:
    """Takes one call's events. Without a callback, it shows them on standard error."""

    def __init__(self, on_event: OnEvent | None) -> None:
        self._on_event = on_event
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_bar()

    def notice(self, text: str, is_warning: bool) -> None:
        if self._on_event:
            self._on_event(Notice(text, is_warning))
            return
        self._close_bar()
        if is_warning:
            # With no registry of earlier warnings, each call shows its own.
            warnings.warn_explicit(_printable(text), CorvidWarning, "corvid", 0)
        else:
            print(_printable(text), file=sys.stderr)

    def progress(self, stage: str, unit: str, done: int, total: int) -> None:
        if self._on_event:
            self._on_event(Progress(stage, unit, done, total))
            return
        # The command imports this module too, and should start quickly.
        from tqdm import tqdm

        stage = _printable(stage)
        if self._bar is None or (self._bar.desc, self._bar.total) != (stage, total):
            self._close_bar()
            units = {"unit": "B", "unit_scale": True} if unit == "bytes" else {"unit": f" {unit}"}
            pace = {"delay": 1, "mininterval": 0.5, "smoothing": 0}
            self._bar = tqdm(desc=stage, initial=done, total=total, leave=False, **units, **pace)
        self._bar.update(done - self._bar.n)

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
