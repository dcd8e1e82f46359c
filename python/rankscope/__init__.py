"""Annotations for a job under `rankscope run`, and its recording's answers.

with rankscope.region("load"):
    ...

rankscope.open("recording").report()["findings"]
"""

import importlib
from types import ModuleType

from ._annotations import (
    counter,
    idle,
    is_recorded,
    mark,
    pause,
    paused,
    pop,
    push,
    region,
    resume,
    step,
)
from ._command import Error, command_path
from ._recording import Recording, open, scaling
from ._table import Table

__all__ = [
    "Error",
    "Recording",
    "Table",
    "command_path",
    "counter",
    "idle",
    "is_recorded",
    "mark",
    "open",
    "pause",
    "paused",
    "pop",
    "push",
    "region",
    "resume",
    "scaling",
    "step",
]


def __getattr__(name: str) -> ModuleType:
    # Importing PyTorch takes seconds, so `rankscope.torch` waits until it is used.
    if name == "torch":
        return importlib.import_module(".torch", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
