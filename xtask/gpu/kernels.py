"""`--gpu`: every kernel is counted, another profiler stays whole, and a kill loses little."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rig import HERE, Report, blemishes, compile_cuda, differences, execute, record, report

TORCH = [sys.executable, str(HERE / "kernels_torch.py")]
# The longest that the kernel of a small job waits for its turn on the GPU, in microseconds.
LONGEST_DELAY = 1e6


def record_program(folder: Path, *arguments: str, check: bool = True) -> list[list[str]]:
    """Returns the words of each line that it printed."""
    program = compile_cuda(folder, "kernels.cu", ["-lcuda"])
    printed = record(folder, [program, *arguments], ["--gpu"], check=check)
    return [line.split() for line in printed.splitlines()]


def counts(report: Report, table: str, key: str = "name", figure: str = "count") -> Counter[str]:
    total: Counter[str] = Counter()
    for row in report[table]:
        total[row[key]] += row[figure]
    return total


def profiled(folder: Path) -> list[list[Any]]:
    kernels: list[list[Any]] = json.loads((folder / "profiled.json").read_text())
    return kernels


def plain(name: str) -> str:
    """Demanglers differ over where these words go in the name of a lambda."""
    return re.sub(r"\bvoid |\bconst\b| ", "", name)


def test_known_work(folder: Path) -> Iterator[str]:
    record_program(folder, "known")
    found = report(folder)
    yield from blemishes(found)
    kernels = {"void reverse<float>(float*)": 1, "spin": 1, "empty": 7}
    yield from differences(kernels, counts(found, "kernels"))
    copied = {
        "copy host to device": 4096,
        "copy within device": 2048,
        "copy device to host": 1024,
        "memset": 3300,
    }
    yield from differences(copied, counts(found, "copies", "kind", "bytes"))
    spin = counts(found, "kernels", figure="time_ns")["spin"]
    if not 2_000_000 <= spin < 20_000_000:
        yield f"a kernel of 2 ms took {spin} ns"


def test_counts_equal_torch_profilers(folder: Path) -> Iterator[str]:
    execute(folder, [*TORCH, "count-profiled"])
    record(folder, [*TORCH, "count"], ["--gpu"])
    found = report(folder)
    yield from blemishes(found)
    theirs = Counter(plain(name) for name, *_ in profiled(folder))
    yield from differences(theirs, Counter(map(plain, counts(found, "kernels").elements())))
    seen = counts(found, "regions")["step"], counts(found, "runtime_calls")["cudaGraphLaunch"]
    if seen != (3, 100):
        yield f"3 steps and 100 replays were reported as {seen}"


def test_torch_profiler_stays_whole(folder: Path) -> Iterator[str]:
    execute(folder, [*TORCH, "join-profiled"])
    alone = Counter(name for name, *_ in profiled(folder))
    record(folder, [*TORCH, "join-profiled"], ["--gpu"])
    beside = profiled(folder)
    yield from differences(alone, Counter(name for name, *_ in beside))
    mistimed = [row for row in beside if row[1] <= 0 or not -1000 < row[2] < LONGEST_DELAY]
    if mistimed:
        yield f"{len(mistimed)} kernels have impossible times, such as {mistimed[0]}"

    found = report(folder)
    ours = counts(found, "kernels").total()
    if ours != alone.total():
        yield f"{ours} kernels were recorded before the profiler began, and not {alone.total()}"
    if not any("CUPTI serves one tool" in warning for warning in found["warnings"]):
        yield f"no warning says what was given up: {found['warnings']}"


def test_jax_profiler_stays_whole(folder: Path) -> Iterator[str]:
    job = [sys.executable, HERE / "kernels_jax.py"]
    alone, beside = execute(folder, job), record(folder, job, ["--gpu"])
    if alone != beside or not json.loads(alone):
        yield f"JAX's profiler saw {alone} alone, and {beside} beside us"
    if not any("CUPTI serves one tool" in warning for warning in report(folder)["warnings"]):
        yield "no warning says what was given up"


def after_a_kill(folder: Path, least: dict[str, int]) -> Iterator[str]:
    found = report(folder)
    recorded = counts(found, "kernels") + counts(found, "runtime_calls")
    for name, count in least.items():
        if recorded[name] < count:
            yield f"{name}: {count} ended a second before the kill, and {recorded[name]} are left"
    if not any("second" in warning for warning in found["warnings"]):
        yield f"no warning says what the kill has cost: {found['warnings']}"
    yield from (str(rank) for rank in found["ranks"] if rank["lost_events"])


def test_kill_with_work_always_queued(folder: Path) -> Iterator[str]:
    [[_, finished]] = record_program(folder, "busy", check=False)
    yield from after_a_kill(folder, {"empty": 50_000, "spin": 1 + int(finished)})


def test_kill_while_a_kernel_hangs(folder: Path) -> Iterator[str]:
    """Every launch is kept, but CUPTI times no kernel that was launched after the hung one."""
    record_program(folder, "hang", check=False)
    yield from after_a_kill(folder, {"empty": 100, "spin": 1, "cudaLaunchKernel": 158})


def test_long_kernel_keeps_its_times(folder: Path) -> Iterator[str]:
    record_program(folder, "slow")
    found = report(folder)
    yield from blemishes(found)
    yield from differences({"empty": 105, "spin": 51, "stuck": 2}, counts(found, "kernels"))
    # It spins for 2 s of the GPU's timer, and is measured on the host's clock. Their rates differ.
    measured = counts(found, "kernels", figure="time_ns")["stuck"]
    if abs(measured - 2e9) > 1e6:
        yield f"the long kernel took {measured} ns, and not 2 s"


def test_memory_stays_flat(folder: Path) -> Iterator[str]:
    resident = [int(kilobytes) for _, kilobytes in record_program(folder, "graphs", "30")]
    print("resident MiB after each million kernels:", *(size >> 10 for size in resident))
    # Keeping even 4 bytes for each kernel would come to more.
    if max(resident[5:]) > max(resident[:5]) + (64 << 10):
        yield "memory grew by more than 64 MiB after the first 5 million kernels"
    found = report(folder)
    yield from blemishes(found)
    yield from differences({"empty": 30_000_000}, counts(found, "kernels"))
