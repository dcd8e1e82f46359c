"""Probes: all reach the recording or are counted, and they lie inside their kernel."""

import json
from collections.abc import Iterator
from pathlib import Path

from rig import (
    HERE,
    RANKSCOPE,
    Report,
    blemishes,
    compile_cuda,
    differences,
    execute,
    record,
    report,
)

# Of `marked`: 4 launches of 6 blocks of 4 groups, each with 10 rounds.
RUNS = 4 * 6 * 4
ROUNDS = 10 * RUNS
COUNTS = {None: RUNS, "outer": ROUNDS, "inner": ROUNDS, "tick": ROUNDS}
# The timeline parts slices that the timer gave the same time.
NUDGE_US = 0.01


def figures(found: Report, figure: str) -> dict[str | None, int]:
    return {row["name"]: row[figure] for row in found["probes"]}


def test_the_examples_spans_lie_inside_their_kernels(folder: Path) -> Iterator[str]:
    record(folder, [compile_cuda(folder, "smooth.cu", ["-I", HERE])], ["--gpu"])
    found = report(folder)
    yield from blemishes(found)
    counts = {None: 24, "tile": 96, "load": 96, "passes": 96, "spike": 3}
    yield from differences(counts, figures(found, "count"))

    execute(folder, [RANKSCOPE, "export", "recording", "--format", "chrome", "-o", "trace.json"])
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    kernels = [it for it in events if it.get("cat") == "kernel" and "smooth" in it["name"]]
    spans = [it for it in events if it.get("cat", "").startswith("probe")]
    if (len(kernels), len(spans)) != (3, sum(counts.values())):
        yield f"the timeline has {len(kernels)} kernels and {len(spans)} spans"
    outside = max(
        min(max(it["ts"] - span["ts"], end(span) - end(it)) for it in kernels) for span in spans
    )
    error = found["gpu_clocks"][0]["error_ns"] / 1000
    print(f"Spans reach {outside:.2f} us beyond their kernel, and the stated error is {error} us")
    if outside > error + NUDGE_US or error > min(it["dur"] for it in kernels) / 2:
        yield "that is too far, or too vague to tell"


def end(event: dict[str, float]) -> float:
    return event["ts"] + event["dur"]


def test_sizes_and_values_are_exact_and_survive_a_kill(folder: Path) -> Iterator[str]:
    program = compile_cuda(folder, "probes.cu")
    record(folder, [program, "killed"], check=False)
    found = report(folder)
    yield from differences(COUNTS, figures(found, "count"))
    yield from differences({"outer": ROUNDS * 5 * 2**32, "tick": ROUNDS}, figures(found, "size"))
    yield from differences(
        {"inner": ROUNDS * (2**64 - 1), "tick": 45 * RUNS}, figures(found, "value")
    )
    if (printed := execute(folder, [program, "whole"])) != "off cudaSuccess\n":
        yield f"unrecorded, it printed {printed}"


def test_a_full_buffer_counts_what_it_drops(folder: Path) -> Iterator[str]:
    sanitizer = ["compute-sanitizer", "--error-exitcode", "9"]
    record(folder, [*sanitizer, compile_cuda(folder, "probes.cu"), "small"])
    found = report(folder)
    kept = 2 * 5 * 3 * 30
    if sum(figures(found, "count").values()) != kept:
        yield f"it kept {figures(found, 'count')}"
    if not any(it.endswith(f"dropped: {sum(COUNTS.values()) - kept}") for it in found["warnings"]):
        yield f"the warnings are {found['warnings']}"


def test_a_buffer_that_does_not_fit_leaves_the_job_alone(folder: Path) -> Iterator[str]:
    printed = record(folder, [compile_cuda(folder, "probes.cu"), "huge"])
    warnings = report(folder)["warnings"]
    if printed != "off cudaSuccess\n" or not any("out of memory" in it for it in warnings):
        yield f"it printed {printed}, and the warnings are {warnings}"
