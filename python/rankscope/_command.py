"""Runs the `rankscope` command that came with this package."""

from __future__ import annotations

import functools
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

# `status` exits with this when it finds the job in trouble, which is an answer.
IN_TROUBLE = 3


class Error(Exception):
    """The command failed. The message has its cause and the next step."""


@functools.cache
def command_path() -> Path:
    """The wheel's own, also where its environment is not active. Else the one on PATH."""
    try:
        files = metadata.files("rankscope") or []
    except metadata.PackageNotFoundError:
        files = []
    own = (Path(file.locate()) for file in files if file.name == "rankscope")
    found = next((path for path in own if path.is_file()), None) or shutil.which("rankscope")
    if found is None:
        raise Error("the rankscope command was not found; install the wheel, or put it on PATH")
    return Path(found).resolve()


def run(*words: str | Path) -> str:
    """Returns what it printed."""
    done = subprocess.run([command_path(), *words], capture_output=True, encoding="utf-8")
    if done.returncode not in (0, IN_TROUBLE):
        raise Error(done.stderr.strip().removeprefix("rankscope: ") or f"exit {done.returncode}")
    return done.stdout
