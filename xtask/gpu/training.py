"""FSDP, a pipeline and torch.compile give the same losses with the recorder as without it."""

import json
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import frameworks
import rig
from rig import HERE, Report

STEPS = 6
COLLECTIVES = {"ncclAllGather", "ncclAllReduce", "ncclReduceScatter"}


def train(folder: Path, way: str, ranks: int) -> tuple[dict[int, Any], dict[int, Any], Report]:
    """What each rank printed without the recorder and with it, and the report."""

    def job() -> rig.Words:
        return [*rig.torchrun(ranks), HERE / "training_job.py", way, str(STEPS)]

    def printed(stdout: str) -> dict[int, Any]:
        lines = [json.loads(line) for line in stdout.splitlines() if line.startswith("{")]
        assert len(lines) == ranks, stdout
        return {line["rank"]: line for line in lines}

    env = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
    (folder / "bare").mkdir()
    with ThreadPoolExecutor() as pool:
        bare = pool.submit(rig.execute, folder / "bare", job(), env)
        recorded = rig.record(folder, job(), ["--gpu"], env)
    return printed(bare.result()), printed(recorded), rig.report(folder)


def collectives(rows: list[dict[str, Any]]) -> Counter[int]:
    counts: Counter[int] = Counter()
    for row in rows:
        counts[row["rank"]] += row["count"] * (frameworks.canonical(row["name"]) in COLLECTIVES)
    return counts


def test_fsdp(folder: Path) -> Iterator[str]:
    bare, recorded, report = train(folder, "fsdp", 2)
    yield from rig.differences(bare, recorded)
    issued = {rank: line["collectives"] for rank, line in recorded.items()}
    yield from rig.differences(issued, collectives(report["calls"]))
    yield from frameworks.untimed_calls(report)
    yield from rig.blemishes(report)


def test_pipeline(folder: Path) -> Iterator[str]:
    bare, recorded, _ = train(folder, "pipeline", 3)
    yield from rig.differences(bare, recorded)
    yield from frameworks.faults(folder)


def test_compiled(folder: Path) -> Iterator[str]:
    bare, recorded, report = train(folder, "compiled", 2)
    yield from rig.differences(bare, recorded)
    yield from rig.differences({0: STEPS, 1: STEPS}, collectives(report["gpu_operations"]))
    if collectives(report["calls"])[0] >= STEPS:
        yield "no all-reduce was replayed from a graph"
    for row in report["gpu_operations"]:
        if row["timed"] != row["count"]:
            yield f"not all are timed: {row}"
    for row in report["sites"]:
        if row["name"] == "ncclAllReduce" and Path(row["file"]).name != "training_job.py":
            yield f"an all-reduce seems to come from {row['where']}"
    yield from rig.blemishes(report)
