"""The NCCL plugin, on a program whose operations are known."""

import json
import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import rig
from rig import HERE, Report

Expected = dict[tuple[str, int], tuple[int, int]]
EXCHANGE = ("ncclSend", "ncclRecv")
OUR_MASK = "COLL|P2P|KERNEL_CH|KERNEL_LAUNCH"


def operations(is_whole: bool = True, has_events: bool = True) -> Expected:
    """What each rank of nccl_operations.cu does: function and bytes, then how many and how many
    are timed. Without the hooks or with version 4, an all-to-all is not seen whole."""
    by_events = int(has_events)
    return {
        ("ncclAllReduce", 1 << 20): (1, 1),
        ("ncclAllReduce", 4): (1, 1),
        ("ncclAllReduce", 64): (101, 100),
        ("ncclAllGather", 4000): (1, 1),
        ("ncclReduceScatter", 8000): (1, 1),
        ("ncclBroadcast", 1200): (1, 1),
        ("ncclReduce", 77): (1, 1),
        **{(name, size): (1, 1) for name in EXCHANGE for size in (0, 5000, 1 << 20)},
        **({("ncclAlltoAll", 2048): (1, by_events)} if is_whole else {}),
        **{(name, 1024): (2, by_events) for name in EXCHANGE if not is_whole},
        **{(name, 3000): (2, by_events) for name in EXCHANGE},
        ("ncclAllReduce", 8): (1, by_events),
    }


def job(folder: Path, library: str = "-lnccl") -> list[str | Path]:
    return [*rig.mpirun(2), rig.compile_cuda(folder, "nccl_operations.cu", [library])]


def event_logger(folder: Path, version: int, mask: str = OUR_MASK) -> str:
    plugin = folder / f"event_logger-{version}.so"
    flags = ["-O2", "-shared", "-fPIC", f"-DSPEAKS={version}", f"-DMASK=({mask})"]
    rig.execute(folder, ["cc", HERE / "event_logger.c", *flags, "-o", plugin])
    return str(plugin)


def faults(report: Report, expected: Expected, has_timing: bool = True) -> Iterator[str]:
    wanted: Counter[object] = Counter()
    found: Counter[object] = Counter()
    for rank in (0, 1):
        wanted[rank, "all-reduce calls"], wanted[rank, "replays"] = 4, 101
        for kind, (count, timed) in expected.items():
            wanted[rank, kind, "count"], wanted[rank, kind, "timed"] = count, timed
    for row in report["gpu_operations"]:
        found[row["rank"], "replays"] += row["replays"]
        for figure in ("count", "timed"):
            found[row["rank"], (row["name"], row["min_bytes"]), figure] += row[figure]
    for row in report["calls"]:
        found[row["rank"], "all-reduce calls"] += row["count"] * (row["name"] == "ncclAllReduce")
    yield from rig.differences(wanted, found)
    blemishes = list(rig.blemishes(report))
    yield from (text for text in blemishes if "have no GPU time" not in text)
    if has_timing != any("have no GPU time" in text for text in blemishes):
        yield f"the warnings about missing times are wrong: {blemishes}"


def test_operations(folder: Path) -> Iterator[str]:
    output = rig.record(folder, job(folder))
    report = rig.report(folder)
    yield from faults(report, operations())
    times = {r["min_bytes"]: r["time_ns"] for r in report["gpu_operations"] if r["rank"] == 0}
    by_events = {int(size): int(ns) for size, ns in re.findall(r"late (\d+) (\d+)", output)}
    for size in (4, 8):
        text = f"the late {size} bytes took {times[size]} ns, and {by_events[size]} by its events"
        print(text)
        # Those also take in the launch, and a turn of the other rank's on the shared GPU.
        if not 50e6 < by_events[size] - 10e6 < times[size] <= by_events[size]:
            yield text


def test_one_queue(folder: Path) -> Iterator[str]:
    rig.record(folder, job(folder), env={"CUDA_DEVICE_MAX_CONNECTIONS": "1"})
    report = rig.report(folder)
    yield from faults(report, operations(has_events=False))
    yield from map(str, report["gpu_operations_in_flight"])


def timeline(folder: Path) -> list[Report]:
    rig.execute(folder, [rig.RANKSCOPE, "export", "recording", "--format=chrome", "-o", "t.json"])
    events: list[Report] = json.loads((folder / "t.json").read_text())["traceEvents"]
    return events


def test_clock(folder: Path) -> Iterator[str]:
    """Each operation must lie between its call and the return of the wait for it."""
    rig.record(folder, [*rig.mpirun(2), rig.compile_cuda(folder, "nccl_brackets.cu", ["-lnccl"])])
    report = rig.report(folder)
    yield from rig.blemishes(report)
    print(report["gpu_clocks"])
    slices = sorted((e for e in timeline(folder) if e["ph"] == "X"), key=lambda e: e["ts"])
    for pid in {e["pid"] for e in slices if e["cat"] == "operation"}:
        own = [e for e in slices if e["pid"] == pid]
        calls = [e for e in own if e["cat"] == "ccl" and e["name"].startswith("ncclAll")]
        returns = [e for e in own if e["name"] == "ncclGetVersion"]
        rounds = list(zip(calls, (e for e in own if e["cat"] == "operation"), returns, strict=True))
        for part in (rounds[:300], rounds[300:]):
            name, error = part[0][0]["name"], part[0][1]["args"]["clock_error_ns"] / 1e3
            lead = min(gpu["ts"] - call["ts"] for call, gpu, _ in part)
            lag = min(wait["ts"] - gpu["ts"] - gpu["dur"] for _, gpu, wait in part)
            text = f"{name}: {lead:.1f} us after a call, {lag:.1f} before a return, error {error}"
            print(text)
            if not (-error <= min(lead, lag) and max(lead, lag, error) < 100):
                yield text


def test_static_library(folder: Path) -> Iterator[str]:
    try:
        command = job(folder, "-lnccl_static")
    except subprocess.CalledProcessError as error:
        raise rig.Skipped("libnccl_static.a cannot be linked") from error
    rig.record(folder, command)
    yield from faults(rig.report(folder), operations(is_whole=False))


def test_without_timing(folder: Path) -> Iterator[str]:
    rig.record(folder, job(folder), ["--no-gpu-timing"])
    untimed = {kind: (count, 0) for kind, (count, _) in operations().items()}
    yield from faults(rig.report(folder), untimed, has_timing=False)


def test_detail(folder: Path) -> Iterator[str]:
    rig.record(folder, job(folder), ["--nccl-detail"])
    yield from faults(rig.report(folder), operations())
    if not any("step" in event.get("args", {}) for event in timeline(folder)):
        yield "the timeline has no proxy step"


def beside_scribe(folder: Path, version: int) -> Iterator[str]:
    def started(name: str) -> Counter[str]:
        lines = (folder / f"{name}.0").read_text().splitlines()
        return Counter(line.split()[2] for line in lines if line.startswith("start"))

    command = job(folder)
    env = {"NCCL_PROFILER_PLUGIN": event_logger(folder, version, "COLL|P2P|KERNEL_CH|PROXY_STEP")}
    rig.execute(folder, command, {**env, "EVENT_LOG": "alone"})
    rig.record(folder, command, env={**env, "EVENT_LOG": "beside"})
    yield from rig.differences(started("alone"), started("beside"))
    yield from faults(rig.report(folder), operations(version > 4, version > 4))


def test_beside_a_plugin(folder: Path) -> Iterator[str]:
    yield from beside_scribe(folder, 5)


def test_beside_a_plugin_of_version_4(folder: Path) -> Iterator[str]:
    yield from beside_scribe(folder, 4)
