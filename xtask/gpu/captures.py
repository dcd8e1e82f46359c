"""`capture --gpu` in a PyTorch job: kernels come, little cost stays, torch.profiler survives."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from kernels import counts, profiled
from rig import HERE, RANKSCOPE, execute, record

# How much longer a step that is bound by launches may stay. CUPTI cannot be unloaded safely, which
# costs such a step 7%, or 22% if it has ever recorded the runtime's calls.
MOST_LASTING_COST = 1.15


def wait_until(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 90
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.1)


def step_times(folder: Path, since: float) -> list[float]:
    steps = folder / "steps"
    lines = steps.read_text().splitlines()[:-1] if steps.exists() else []
    return [length for end, length in (map(float, it.split()) for it in lines) if end > since]


def undisturbed_step(folder: Path) -> float:
    began = time.time()
    time.sleep(6)
    return statistics.quantiles(step_times(folder, began), n=20)[0]


def capture(folder: Path, length: str) -> str:
    command = [RANKSCOPE, "capture", "recording", "--gpu", "--for", length]
    return execute(folder, command, check=False)


@contextmanager
def training(folder: Path) -> Iterator[None]:
    with ThreadPoolExecutor() as pool:
        job = pool.submit(record, folder, [sys.executable, HERE / "captures_job.py"])
        try:
            wait_until(lambda: len(step_times(folder, 0)) > 200)
            yield
        finally:
            (folder / "go").touch()
            job.result()


def test_kernels_come_and_little_cost_stays(folder: Path) -> Iterator[str]:
    with training(folder):
        before = undisturbed_step(folder)
        answers = [capture(folder, "3s") for _ in range(2)]
        time.sleep(2)
        after = undisturbed_step(folder)
    print(f"a step took {before * 1e3:.2f} ms before, and {after * 1e3:.2f} ms after")
    if after > before * MOST_LASTING_COST:
        yield f"steps stayed {after / before - 1:.1%} slower"
    for answer in answers:
        if not answer.startswith("--gpu, rank 0: captured\nRead it"):
            yield f"capture said: {answer}"
            continue
        window = answer.split()[-4:]
        found = json.loads(execute(folder, [RANKSCOPE, "report", "recording", "--json", *window]))
        if not any("cos" in name for name in counts(found, "kernels")):
            yield "the kernels of a graph that was made before the capture are missing"
        if found["runtime_calls"]:
            yield "the runtime's calls were recorded"


def test_torch_profiler_stays_whole(folder: Path) -> Iterator[str]:
    with training(folder), ThreadPoolExecutor() as pool:
        during = pool.submit(capture, folder, "10s")
        time.sleep(6)
        seen = []
        for _ in range(2):
            (folder / "profile").touch()
            wait_until(lambda: not (folder / "profile").exists())
            seen.append(len(profiled(folder)))
        answers = during.result(), capture(folder, "1s")
    if seen[0] != seen[1] or not seen[0]:
        yield f"the profiler saw {seen[0]} kernels when it took over, and {seen[1]} when alone"
    if "cut short" not in answers[0] or "declined" not in answers[1]:
        yield f"capture said: {answers}"
