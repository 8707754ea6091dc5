"""A model that stays loaded between calls."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Unpack

from corvid import _native
from corvid._events import Listener, OnEvent
from corvid._program import WORKER
from corvid._settings import ModelSettings, PathName


class Model:
    """A hub id, a folder or a GGUF file with its weights loaded, or a served model.

    It takes `precision`, `kv_precision`, `adapter`, `chat_template`, `device`, `endpoint`,
    `threads`, `kv_memory` and `reasoning_tokens`, which turns thinking on. Calls from several
    threads take turns.
    """

    def __init__(
        self, name: PathName, *, on_event: OnEvent | None = None, **settings: Unpack[ModelSettings]
    ) -> None:
        with Listener(on_event) as listener:
            self._native = _native.Model(os.fspath(name), settings, WORKER, listener)
        self._lock, self._process = threading.RLock(), os.getpid()
        self.label = self._native.label()

    def __repr__(self) -> str:
        return f"<corvid.Model {self.label!r}>"

    @contextmanager
    def _call(self, on_event: OnEvent | None) -> Iterator[tuple[_native.Model, Listener]]:
        if os.getpid() != self._process:
            raise _native.BadInput("a model's threads do not survive a fork; load it in the child")
        with self._lock, Listener(on_event) as listener:
            yield self._native, listener

    def _answer(
        self, requests: Sequence[_native.Request], on_event: OnEvent | None, strict: bool = True
    ) -> list[_native._Reply]:
        with self._call(on_event) as (model, listener):
            replies = model.answer(requests, listener)
        failed = [place for place, reply in enumerate(replies) if reply["error"]]
        if failed and strict:
            raise _native.BadInput(
                f"{len(failed)} of {len(replies)} requests failed; "
                f"the first is at index {failed[0]}: {replies[failed[0]]['error']}"
            )
        return replies
