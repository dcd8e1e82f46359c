"""The NCCL plugin, on a program whose operations are known."""

import json
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import rig
from rig import HERE, Report

# What each rank of nccl_operations.cu does: function and bytes, then operations and timed ones.
COMMON = {
    ("ncclAllReduce", 1 << 20): (1, 1),
    ("ncclAllReduce", 4): (1, 1),
    ("ncclAllReduce", 64): (100, 100),
    ("ncclAllGather", 4000): (1, 1),
    ("ncclReduceScatter", 8000): (1, 1),
    ("ncclBroadcast", 1200): (1, 1),
    ("ncclReduce", 77): (1, 1),
    **{(name, size): (2, 1) for name in ("ncclSend", "ncclRecv") for size in (0, 5000, 1 << 20)},
}
WHOLE = {**COMMON, ("ncclAlltoAll", 2048): (1, 1)}
IN_PARTS = {**COMMON, ("ncclSend", 1024): (2, 1), ("ncclRecv", 1024): (2, 1)}


def job(folder: Path, library: str = "-lnccl") -> list[str | Path]:
    return [*rig.mpirun(2), rig.compile_cuda(folder, "nccl_operations.cu", [library])]


def scribe(folder: Path, version: int, mask: str = "COLL|P2P|KERNEL_CH") -> str:
    plugin = folder / f"scribe-{version}.so"
    flags = ["-O2", "-shared", "-fPIC", f"-DSPEAKS={version}", f"-DMASK=({mask})"]
    rig.execute(folder, ["cc", HERE / "scribe.c", *flags, "-o", plugin])
    return str(plugin)


def faults(report: Report, expected: dict[tuple[str, int], tuple[int, int]]) -> Iterator[str]:
    wanted: Counter[object] = Counter()
    found: Counter[object] = Counter()
    for rank in (0, 1):
        wanted[rank, "all-reduce calls"], wanted[rank, "replays"] = 3, 100
        for kind, (count, timed) in expected.items():
            wanted[rank, kind, "count"], wanted[rank, kind, "timed"] = count, timed
    for row in report["gpu_operations"]:
        found[row["rank"], "replays"] += row["replays"]
        for figure in ("count", "timed"):
            found[row["rank"], (row["name"], row["min_bytes"]), figure] += row[figure]
    for row in report["calls"]:
        found[row["rank"], "all-reduce calls"] += row["count"] * (row["name"] == "ncclAllReduce")
    yield from rig.differences(wanted, found)
    yield from rig.blemishes(report)


def test_operations(folder: Path) -> Iterator[str]:
    by_events = int(rig.record(folder, job(folder)).split()[-1])
    report = rig.report(folder)
    yield from faults(report, WHOLE)
    late = next(r for r in report["gpu_operations"] if (r["rank"], r["min_bytes"]) == (0, 4))
    print(f"late all-reduce: {late['time_ns']} ns, by events {by_events}", report["gpu_clocks"])
    # The events also take in the launch, and a turn of the other rank's on the shared GPU.
    if not by_events - 10e6 < late["time_ns"] <= by_events:
        yield f"the late all-reduce took {late['time_ns']} ns, and {by_events} by CUDA's events"
    errors = [clock["error_ns"] for clock in report["gpu_clocks"]]
    if len(errors) != 2 or None in errors or max(errors) > 5e6:
        yield f"clocks: {report['gpu_clocks']}"


def test_static_library(folder: Path) -> Iterator[str]:
    try:
        command = job(folder, "-lnccl_static")
    except subprocess.CalledProcessError as error:
        raise rig.Skipped("libnccl_static.a cannot be linked") from error
    rig.record(folder, command)
    yield from faults(rig.report(folder), IN_PARTS)


def test_without_timing(folder: Path) -> Iterator[str]:
    rig.record(folder, job(folder), ["--no-gpu-timing"])
    yield from faults(rig.report(folder), {kind: (n, 0) for kind, (n, _) in WHOLE.items()})


def test_detail(folder: Path) -> Iterator[str]:
    rig.record(folder, job(folder), ["--nccl-detail"])
    yield from faults(rig.report(folder), WHOLE)
    rig.execute(folder, [rig.RANKSCOPE, "export", "recording", "--format=chrome", "-o", "t.json"])
    events = json.loads((folder / "t.json").read_text())["traceEvents"]
    if not any("step" in event.get("args", {}) for event in events):
        yield "the timeline has no proxy step"


def beside_scribe(folder: Path, version: int) -> Iterator[str]:
    def started(name: str) -> Counter[str]:
        lines = (folder / f"{name}.0").read_text().splitlines()
        return Counter(line.split()[2] for line in lines if line.startswith("start"))

    command = job(folder)
    env = {"NCCL_PROFILER_PLUGIN": scribe(folder, version, "COLL|P2P|KERNEL_CH|PROXY_STEP")}
    rig.execute(folder, command, {**env, "SCRIBE": "alone"})
    rig.record(folder, command, env={**env, "SCRIBE": "beside"})
    yield from rig.differences(started("alone"), started("beside"))
    yield from faults(rig.report(folder), IN_PARTS if version == 4 else WHOLE)


def test_beside_a_plugin(folder: Path) -> Iterator[str]:
    yield from beside_scribe(folder, 5)


def test_beside_a_plugin_of_version_4(folder: Path) -> Iterator[str]:
    yield from beside_scribe(folder, 4)
