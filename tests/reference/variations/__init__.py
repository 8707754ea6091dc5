"""The ways in which real checkpoints differ, for `differential.py` to combine."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from oracle import Json


@dataclass(frozen=True)
class Variation:
    """A change to a model's folder, and what Corvid must say about it."""

    name: str
    apply: Callable[[Path], object]
    # The model must have one of these families or vocabularies, unless there are none.
    needs: tuple[str, ...] = ()
    # A notice must hold these words.
    noted: str | None = None
    # The model must be refused, with these words.
    refused: str | None = None
    # The change must not act, though it would in transformers, which therefore answers before it.
    inert: bool = False


UNCHANGED = Variation("unchanged", lambda _: None)


@contextmanager
def editing(path: Path) -> Iterator[Json]:
    content = json.loads(path.read_text()) if path.exists() else {}
    yield content
    path.write_text(json.dumps(content))


def setting(file: str, **values: object) -> Callable[[Path], None]:
    def apply(folder: Path) -> None:
        with editing(folder / file) as content:
            content.update(values)

    return apply
