"""`rankscope link`, and its kernel's own tests from `crates/link/tests/on_gpu.rs`."""

import json
from collections.abc import Iterator
from pathlib import Path

from rig import HERE, RANKSCOPE, Report, Words, blemishes, execute, report

KERNEL_TESTS = [str(HERE / "link_tests"), "--nocapture", "--test-threads=1"]


def link(folder: Path, *options: str) -> Report:
    results: Report = json.loads(execute(folder, [RANKSCOPE, "link", "--json", *options]))
    return results


def kernel_tests(folder: Path, command: Words) -> Iterator[str]:
    printed = execute(folder, ["sh", "-c", '"$@" 2>&1; echo "exit $?"', "-", *command])
    if not printed.endswith("exit 0\n") or "skipped" in printed or " 0 passed" in printed:
        yield printed[-3000:]


def test_kernel(folder: Path) -> Iterator[str]:
    yield from kernel_tests(folder, KERNEL_TESTS)


def test_kernel_under_compute_sanitizer(folder: Path) -> Iterator[str]:
    for tool in ["memcheck", "synccheck"]:
        sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9"]
        yield from kernel_tests(folder, [*sanitizer, *KERNEL_TESTS, "--skip", "gibibytes"])


def test_sweep_and_its_recording(folder: Path) -> Iterator[str]:
    runs = link(folder, "-o", "recording")["runs"]
    yield from (str(run) for run in runs if run["wrong_bytes"] or not run["time_ns"])
    if {run["protocol"] for run in runs} != {"ll", "simple", "copy"}:
        yield f"the runs are {runs}"
    found = report(folder)
    yield from blemishes(found)
    moved = sum(run["bytes"] for run in runs if run["from"] != run["to"])
    copied = sum(run["bytes"] for run in runs) - moved
    sizes = {"send": moved, "recv": moved, "copy": 2 * moved, "local_copy": copied, "wait_peer": 0}
    for name, size in sizes.items():
        rows = [row for row in found["probes"] if row["name"] == name]
        if not rows or sum(row["size"] for row in rows) != size:
            yield f"{name} should have {size} bytes: {rows}"
    execute(folder, [RANKSCOPE, "export", "recording", "--format", "perfetto", "-o", "trace"])


def test_options(folder: Path) -> Iterator[str]:
    sizes = ["--sizes", "0,1,4099,3000001", "--send-offset", "3", "--recv-offset", "6"]
    for options, expected in [
        (["--protocol", "ll", "--channels", "3"], ("ll", False)),
        (["--protocol", "simple", "--chunk", "4KiB"], ("simple", False)),
        (["--protocol", "simple", "--direct"], ("simple", True)),
    ]:
        for run in link(folder, *sizes, *options)["runs"]:
            way = ("copy", False) if run["from"] == run["to"] else expected
            if run["wrong_bytes"] or (run["protocol"], run["direct"]) != way:
                yield f"{options}: {run}"
