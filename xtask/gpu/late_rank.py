"""Plants a late rank in a PyTorch job, and expects the report to name it and its cost."""

from collections.abc import Iterator
from pathlib import Path

import rig
from rig import HERE

RANKS = 3
SLOW_RANK = 1


def faults(folder: Path, mode: str) -> Iterator[str]:
    rig.record(folder, [*rig.torchrun(RANKS), HERE / "late_rank_job.py", mode, str(SLOW_RANK)])
    report = rig.report(folder)
    yield from rig.blemishes(report)

    blamed = [finding for finding in report["findings"] if finding["kind"] == "late_rank"]
    culprits = [] if mode == "balanced" else [SLOW_RANK]
    if [finding["rank"] for finding in blamed] != culprits:
        yield f"expected the late ranks {culprits}, reported {blamed}"
    elif culprits:
        cost = (RANKS - 1) * int((folder / "delayed").read_text())
        comparison = f"expected a cost of {cost} ns, reported {blamed[0]['cost_ns']}"
        print(comparison)
        if abs(blamed[0]["cost_ns"] - cost) > cost / 10:
            yield comparison


def test_sleep(folder: Path) -> Iterator[str]:
    yield from faults(folder, "sleep")


def test_kernel(folder: Path) -> Iterator[str]:
    yield from faults(folder, "kernel")


def test_balanced(folder: Path) -> Iterator[str]:
    yield from faults(folder, "balanced")
