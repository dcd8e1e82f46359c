"""A recording's answers. Each is read afresh, so they follow a job that is still running."""

from __future__ import annotations

import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._command import Error, run
from ._table import Table


@dataclass(frozen=True)
class Recording:
    path: Path
    world: int | None = None

    def report(self) -> dict[str, Any]:
        """What `rankscope report --json` prints."""
        return self._json("report")

    def status(self, *, stacks: bool = False, stuck_after: float | None = None) -> dict[str, Any]:
        """What `rankscope status --json` prints. `stuck_after` is in seconds."""
        options = ["--stacks"] if stacks else []
        return self._json("status", *options, *_seconds("--stuck-after", stuck_after))

    def diff(self, after: Recording) -> dict[str, Any]:
        """What `rankscope diff --json` prints, with this as the run before."""
        worlds = [self.world, after.world]
        if worlds.count(None) == 1:
            raise Error("open both recordings with a world, or neither")
        options = [] if self.world is None else [f"--world={self.world},{after.world}"]
        answer: dict[str, Any] = json.loads(run("diff", "--json", *options, self.path, after.path))
        return answer

    def table(
        self,
        name: str,
        *,
        ranks: str | None = None,
        start: float | None = None,
        end: float | None = None,
    ) -> Table:
        """A table of events, such as `calls`, `messages`, `kernels`, `regions` or `samples`.

        `ranks` is a list such as "0-3,8". `start` and `end` are seconds since the job began.
        """
        folder = tempfile.TemporaryDirectory(prefix="rankscope-")
        options = ["--format=csv", f"--tables={name}", f"--output={folder.name}"]
        options += [] if ranks is None else [f"--ranks={ranks}"]
        self._run("export", *options, *_seconds("--from", start), *_seconds("--to", end))
        return Table(folder, name)

    def _json(self, command: str, *options: str) -> dict[str, Any]:
        answer: dict[str, Any] = json.loads(self._run(command, "--json", *options))
        return answer

    def _run(self, command: str, *options: str) -> str:
        world = [] if self.world is None else [f"--world={self.world}"]
        return run(command, *options, *world, self.path)


def scaling(*recordings: Recording, weak: bool = False) -> dict[str, Any]:
    """What `rankscope scaling --json` prints."""
    if any(recording.world is not None for recording in recordings):
        raise Error("scaling takes each recording's last launch; open them without a world")
    options = ["--weak"] if weak else []
    paths = [recording.path for recording in recordings]
    answer: dict[str, Any] = json.loads(run("scaling", "--json", *options, *paths))
    return answer


def _seconds(option: str, seconds: float | None) -> list[str]:
    return [] if seconds is None else [f"{option}={round(seconds * 1e9)}ns"]


def open(path: str | os.PathLike[str], *, world: int | None = None) -> Recording:
    """`world` counts a recording's launches from 0, and is the last by default."""
    folder = Path(path).absolute()
    if not (folder / "rankscope.txt").is_file():
        raise Error(f"{folder} is not a recording; make one with `rankscope run -o DIR -- COMMAND`")
    return Recording(folder, world)
