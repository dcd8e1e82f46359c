"""With no option, a slow PyTorch rank's finding has its cause and its function."""

from collections.abc import Iterator
from pathlib import Path

import rig
from rig import HERE

RANKS = 3


def faults(folder: Path, cause: str, function: str | None) -> Iterator[str]:
    rig.record(folder, [*rig.torchrun(RANKS), HERE / "causes_job.py", cause])
    report = rig.report(folder)
    yield from rig.blemishes(report)
    findings = report["findings"]
    blamed = [it for it in findings if it["kind"] == "late_rank"]
    if [(it["rank"], it["cause"]) for it in blamed] != [(1, cause)]:
        yield f"the findings are {findings}"
    elif function and function not in blamed[0]["path"]:
        yield f"the path is {blamed[0]['path']}"
    sharing = [it["ranks"] for it in findings if it["kind"] == "placement"]
    if sharing != [list(range(RANKS))]:
        yield f"the ranks that share a GPU are {sharing}"


def test_data_loader(folder: Path) -> Iterator[str]:
    yield from faults(folder, "data_loader", "train")


def test_garbage_collection(folder: Path) -> Iterator[str]:
    yield from faults(folder, "gc", None)


def test_checkpoint(folder: Path) -> Iterator[str]:
    yield from faults(folder, "io", "save_checkpoint")


def test_python_function(folder: Path) -> Iterator[str]:
    yield from faults(folder, "work", "count_tokens")
