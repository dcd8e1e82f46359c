"""Hardware counters: their values beside ncu's, and jobs that they must not harm."""

import csv
import json
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import rig
from rig import HERE, RANKSCOPE, Report

FLOATS = 1 << 26
READ, SECTORS, INSTRUCTIONS = (
    "dram__bytes_read.sum",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "smsp__inst_executed.sum",
)
OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"
# How far each may lie from ncu's, as a share.
TOLERANCES = {READ: 0.01, SECTORS: 0.0, INSTRUCTIONS: 0.0, OCCUPANCY: 0.05}


def record(folder: Path, job: str, counters: str, *options: str) -> Report:
    program = rig.compile_cuda(folder, "counters.cu")
    rig.record(folder, [program, job], ["--counters", counters, *options])
    return rig.report(folder)


def dispatches(report: Report) -> dict[str, int]:
    return {row["name"]: row["dispatches"] for row in report["counters"]}


def unsaid(report: Report, *phrases: str) -> Iterator[str]:
    warnings = "\n".join(report["warnings"])
    yield from (f"no warning has {p!r}: {warnings}" for p in phrases if p not in warnings)


def by_ncu(folder: Path) -> dict[str, float]:
    if not shutil.which("ncu"):
        raise rig.Skipped("ncu is missing")
    options = ["--clock-control", "none", "--csv", "--print-units", "base", "--launch-count", "1"]
    metrics = ["--metrics", ",".join(TOLERANCES)]
    text = rig.execute(folder, ["ncu", *options, *metrics, "./counters", "plain"])
    rows = csv.DictReader(line for line in text.splitlines() if line.startswith('"'))
    return {row["Metric Name"]: float(row["Metric Value"].replace(",", "")) for row in rows}


def test_known_traffic(folder: Path) -> Iterator[str]:
    report = record(folder, "plain", ",".join(TOLERANCES))
    yield from rig.blemishes(report)
    yield from rig.differences(dict.fromkeys(TOLERANCES, 4), dispatches(report))
    theirs = by_ncu(folder)
    for row in report["counters"]:
        name, ours = row["name"], row["mean"]
        print(f"{name}: {ours}, by ncu {theirs[name]}")
        if abs(ours - theirs[name]) > TOLERANCES[name] * theirs[name]:
            yield f"{name} is {ours}, and {theirs[name]} by ncu"
        if isinstance(row["sum"], int) != name.endswith(".sum"):
            yield f"{name} has the wrong type: {row['sum']}"
        if name == SECTORS and row["sum"] != 4 * FLOATS * 4 // 32:
            yield f"{row['sum']} sectors were loaded"
    # It takes over 50 us to move half a gigabyte, and a measurement takes over 10 ms.
    (gpu,) = report["gpus"]
    if gpu["kernels"] != 4 or not 4 * 50e3 < gpu["compute_ns"] < 10e6:
        yield f"the measured kernels' times are wrong: {gpu}"


def test_groups_take_turns(folder: Path) -> Iterator[str]:
    # The first instruments the kernel, which the hardware's counters would see.
    names = ["smsp__sass_thread_inst_executed_op_fadd_pred_on.sum", INSTRUCTIONS]
    options = ["--counter-kernels", "add_one<float>", "--counter-dispatches", "1-2"]
    report = record(folder, "plain", ",".join([*names, "sm__throughput"]), *options)
    yield from rig.differences(dict.fromkeys(names, 1), dispatches(report))
    yield from unsaid(report, "take turns", "never replays")
    yield from (str(r) for r in report["counters"] if r["name"] == names[0] and r["sum"] != FLOATS)


def test_obstacles(folder: Path) -> Iterator[str]:
    report = record(folder, "obstacles", SECTORS, "--counter-kernels", "!unnamed_*")
    yield from rig.differences({SECTORS: 5}, dispatches(report))
    yield from unsaid(
        report,
        "1 of communication kernels",
        "3 while a communication kernel",
        "3 behind other work",
        "1 while a stream was being captured",
        "1 of CUDA graphs",
    )


def test_threads_and_contexts(folder: Path) -> Iterator[str]:
    report = record(folder, "threads", SECTORS)
    yield from rig.blemishes(report)
    sums = {row["dispatches"]: row["sum"] for row in report["counters"]}
    yield from rig.differences({21: 21 * FLOATS * 4 // 32}, sums)


def test_nccl(folder: Path) -> Iterator[str]:
    rig.record(folder, [*rig.torchrun(2), HERE / "counters_nccl.py"], ["--counters", SECTORS])
    report = rig.report(folder)
    print(*report["warnings"], sep="\n")
    if len({row["rank"] for row in report["counters"]}) != 1:
        yield f"one rank should have had the GPU's counters: {report['counters']}"
    yield from (str(row) for row in report["counters"] if "nccl" in row["kernel"])
    yield from unsaid(report, "another process holds them", "10 of communication kernels")


def test_names(folder: Path) -> Iterator[str]:
    run = [RANKSCOPE, "run", "--counters", "dram__byte_read.sum", "--", "touch", "started"]
    refusal = subprocess.run(run, cwd=folder, capture_output=True, text=True)
    if refusal.returncode != 2 or READ not in refusal.stderr or (folder / "started").exists():
        yield f"an unknown counter was not refused: {refusal}"
    checks = json.loads(rig.execute(folder, [RANKSCOPE, "doctor", "--json"]))["checks"]
    if {check["status"] for check in checks if check["subject"] == "counters"} != {"ok"}:
        yield f"the doctor does not find the counters: {checks}"
