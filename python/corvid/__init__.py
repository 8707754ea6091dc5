"""Corvid is a benchmark runner for open-weight language models.

>>> import corvid
>>> model = corvid.Model("HuggingFaceTB/SmolLM2-135M", precision="q8_0")
>>> corvid.score(model, [("The capital of France is", [" Paris", " Rome"])])
>>> corvid.run(model, "digit-matrices", limit=64).to_pandas()

`corvid.harness` has the backend for lm-evaluation-harness.
"""

from corvid._calls import bench, compare, generate, run, score
from corvid._events import CorvidWarning, Event, Notice, Progress
from corvid._model import Model
from corvid._native import VERSION, BadInput, Error
from corvid._results import Comparison, Generated, Replies, Run, Scored, Speed

__version__ = VERSION

__all__ = [
    "BadInput",
    "Comparison",
    "CorvidWarning",
    "Error",
    "Event",
    "Generated",
    "Model",
    "Notice",
    "Progress",
    "Replies",
    "Run",
    "Scored",
    "Speed",
    "bench",
    "compare",
    "generate",
    "run",
    "score",
]
