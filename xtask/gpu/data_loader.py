"""`rankscope.torch.annotate()` shows which rank's data loader keeps the others waiting."""

from collections.abc import Iterator
from pathlib import Path

import rig
from rig import HERE

RANKS = 3
STEPS = 25


def faults(
    folder: Path, slow_rank: int, workers: int, way: str, options: rig.Words
) -> Iterator[str]:
    job = [*rig.torchrun(RANKS), HERE / "data_loader_job.py", str(slow_rank), str(workers), way]
    rig.record(folder, job, options, {"PYTHONPATH": str(HERE / "python")})
    report = rig.report(folder)
    yield from rig.blemishes(report)
    counts = {name: RANKS * STEPS for name in ["forward", "backward", "optimizer", "log"]}
    # Making the iterator counts too, and so does the call that finds it at its end.
    counts["data loader"] = RANKS * (STEPS + 2)
    yield from rig.differences(
        counts, {"/".join(it["path"]): it["count"] for it in report["region_tree"]}
    )
    blamed = [finding for finding in report["findings"] if finding["kind"] == "late_rank"]
    if [(it["rank"], it["region"]) for it in blamed] != [(slow_rank, "data loader")]:
        yield f"the findings are {report['findings']}"
    if len(report["steps"]) != STEPS - 1:
        yield f"there are {len(report['steps'])} steps"


def test_with_workers(folder: Path) -> Iterator[str]:
    yield from faults(folder, 2, 1, "hooks", ["--sample"])


def test_one_model(folder: Path) -> Iterator[str]:
    yield from faults(folder, 0, 0, "model", [])


def test_compiled(folder: Path) -> Iterator[str]:
    yield from faults(folder, 1, 0, "compiled", [])
