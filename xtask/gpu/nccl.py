"""NCCL's operations, in a program whose operations are known."""

import json
import os
import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import rig
from rig import HERE, Report

Expected = dict[tuple[str, int], int]
EXCHANGE = ("ncclSend", "ncclRecv")


def operations(has_all_to_all: bool = True) -> Expected:
    """How many each rank of nccl_operations.cu has, by function and bytes. An all-to-all is its
    sends and receives before NCCL 2.28, and where no hook sees it."""
    return {
        ("ncclAllReduce", 1 << 20): 1,
        ("ncclAllReduce", 4): 1,
        ("ncclAllReduce", 64): 101,
        ("ncclAllGather", 4000): 1,
        ("ncclReduceScatter", 8000): 1,
        ("ncclBroadcast", 1200): 1,
        ("ncclReduce", 77): 1,
        **{(name, size): 1 for name in EXCHANGE for size in (0, 5000, 1 << 20)},
        **({("ncclAlltoAll", 2048): 1} if has_all_to_all else {}),
        **{(name, 1024): 2 for name in EXCHANGE if not has_all_to_all},
        **{(name, 3000): 2 for name in EXCHANGE},
        ("ncclAllReduce", 8): 1,
    }


def job(folder: Path, library: str = "-lnccl") -> list[str | Path]:
    flags = [library, "-Xlinker=-zlazy"]
    return [*rig.mpirun(2), rig.compile_cuda(folder, "nccl_operations.cu", flags)]


def event_logger(folder: Path, version: int, mask: str) -> str:
    plugin = folder / f"event_logger-{version}.so"
    flags = ["-O2", "-shared", "-fPIC", f"-DSPEAKS={version}", f"-DMASK=({mask})"]
    rig.execute(folder, ["cc", HERE / "event_logger.c", *flags, "-o", plugin])
    return str(plugin)


def faults(report: Report, expected: Expected, has_timing: bool = True) -> Iterator[str]:
    wanted: Counter[object] = Counter()
    found: Counter[object] = Counter()
    for rank in (0, 1):
        wanted[rank, "all-reduce calls"], wanted[rank, "replays"] = 4, 101
        for kind, count in expected.items():
            wanted[rank, kind, "count"], wanted[rank, kind, "timed"] = count, count * has_timing
    for row in report["gpu_operations"]:
        found[row["rank"], "replays"] += row["replays"]
        for figure in ("count", "timed"):
            found[row["rank"], (row["name"], row["min_bytes"]), figure] += row[figure]
    for row in report["calls"]:
        found[row["rank"], "all-reduce calls"] += row["count"] * (row["name"] == "ncclAllReduce")
    yield from rig.differences(wanted, found)
    yield from rig.blemishes(report)


def timing_faults(folder: Path, env: dict[str, str], has_all_to_all: bool = True) -> Iterator[str]:
    output = rig.record(folder, job(folder), env=env)
    report = rig.report(folder)
    yield from faults(report, operations(has_all_to_all))
    times = {r["min_bytes"]: r["time_ns"] for r in report["gpu_operations"] if r["rank"] == 0}
    by_events = {int(size): int(ns) for size, ns in re.findall(r"late (\d+) (\d+)", output)}
    for size in (4, 8):
        text = f"the late {size} bytes took {times[size]} ns, and {by_events[size]} by its events"
        print(text)
        # Either can take in a turn of the other rank's on the shared GPU.
        if times[size] < 50e6 or abs(times[size] - by_events[size]) > 10e6:
            yield text


def test_operations(folder: Path) -> Iterator[str]:
    yield from timing_faults(folder, {})


def test_one_queue(folder: Path) -> Iterator[str]:
    yield from timing_faults(folder, {"CUDA_DEVICE_MAX_CONNECTIONS": "1"})


def test_other_releases(folder: Path) -> Iterator[str]:
    """$OTHER_NCCLS lists folders that each hold a libnccl.so.2, as PyPI's wheels do."""
    if not (others := os.environ.get("OTHER_NCCLS")):
        raise rig.Skipped("OTHER_NCCLS is not set")
    for number, other in enumerate(others.split(":")):
        (own := folder / str(number)).mkdir()
        library = str(Path(other).resolve() / "libnccl.so.2")
        has_all_to_all = "ncclAlltoAll" in rig.execute(own, ["nm", "-D", library])
        found = timing_faults(own, {"LD_PRELOAD": library}, has_all_to_all)
        yield from (f"{other}: {fault}" for fault in found)


def test_the_job_is_left_as_it_was(folder: Path) -> Iterator[str]:
    """Kernels still run beside NCCL's, and graphs get no host nodes."""
    command = [*rig.mpirun(2), rig.compile_cuda(folder, "nccl_manners.cu", ["-lnccl"])]
    for queues in ("8", "1"):
        env = {"CUDA_DEVICE_MAX_CONNECTIONS": queues}
        bare, recorded = rig.execute(folder, command, env), rig.record(folder, command, env=env)
        print(bare)
        if bare != recorded or "overlaps" not in bare:
            yield f"with {queues} queues, it printed {bare!r} alone and {recorded!r} when recorded"
        report = rig.report(folder)
        yield from rig.blemishes(report)
        yield from (str(row) for row in report["gpu_operations"] if row["timed"] != row["count"])


def test_many_receives_leave_a_queue_for_the_send(folder: Path) -> Iterator[str]:
    program = rig.compile_cuda(folder, "nccl_many.cu", ["-lnccl"])
    job: rig.Words = [*rig.mpirun(2), program]
    recorded: rig.Words = [rig.RANKSCOPE, "run", "--quiet", "-o", "recording", "--", *job]
    bare, ours = (rig.execute(folder, it, check=False).count("worked") for it in (job, recorded))
    print(f"receives that can be pending: {bare} bare, {ours} recorded")
    if not 0 < bare <= ours:
        yield f"it hangs beyond {ours} pending receives, and beyond {bare} without the recorder"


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
    yield from faults(rig.report(folder), operations(has_all_to_all=False))


def test_without_timing(folder: Path) -> Iterator[str]:
    rig.record(folder, job(folder), ["--no-gpu-timing"])
    yield from faults(rig.report(folder), operations(), has_timing=False)


def test_detail(folder: Path) -> Iterator[str]:
    rig.record(folder, job(folder), ["--nccl-detail"])
    yield from faults(rig.report(folder), operations())
    categories = {event.get("cat") for event in timeline(folder)}
    yield from (f"the timeline has no {it}" for it in {"proxy", "channel"} - categories)


def beside_a_plugin(folder: Path, version: int) -> Iterator[str]:
    def started(name: str) -> Counter[str]:
        lines = (folder / f"{name}.0").read_text().splitlines()
        return Counter(line.split()[2] for line in lines if line.startswith("start"))

    command = job(folder)
    env = {"NCCL_PROFILER_PLUGIN": event_logger(folder, version, "COLL|P2P|KERNEL_CH|PROXY_STEP")}
    rig.execute(folder, command, {**env, "EVENT_LOG": "alone"})
    rig.record(folder, command, env={**env, "EVENT_LOG": "beside"})
    yield from rig.differences(started("alone"), started("beside"))
    yield from faults(rig.report(folder), operations())


def test_beside_a_plugin(folder: Path) -> Iterator[str]:
    yield from beside_a_plugin(folder, 5)


def test_beside_a_plugin_of_version_4(folder: Path) -> Iterator[str]:
    yield from beside_a_plugin(folder, 4)
