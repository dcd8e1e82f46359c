"""`status` on real NCCL hangs, while the job lives and after it is killed."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import rig
from rig import Report

# What hangs.cu plants: the verdict and its culprits.
PLANTED = {
    "absent": ("absent", [1]),
    "smaller": ("mismatch", [2]),
    "larger": ("mismatch", [2]),
    "cycle": ("deadlock", [0, 1]),
    "chain": ("absent", [2]),
    "pipeline": ("absent", [0]),
    "extra": ("mismatch", [1]),
}
IN_PYTORCH = {"server": ("absent", [0]), "graph": ("absent", [1])}
VERDICT_TIMEOUT = 45

Job = subprocess.Popen[bytes]


def status(folder: Path, name: str) -> Report:
    command = [rig.RANKSCOPE, "status", "recording", "--stuck-after", "2s"]
    (folder / f"{name}.txt").write_text(rig.execute(folder, command, check=False))
    parsed: Report = json.loads(rig.execute(folder, [*command, "--json"], check=False) or "{}")
    return parsed


def ruling(status: Report) -> tuple[str, list[int]]:
    return status.get("verdict", ""), status.get("culprits", [])


@contextmanager
def running(folder: Path, launch: rig.Words, options: rig.Words = ()) -> Iterator[Job]:
    folder.mkdir()
    environment = {**os.environ, **rig.LOOPBACK_ONLY, "TMPDIR": str(folder)}
    run = [*rig.DEADLINE, rig.RANKSCOPE, "run", "--quiet", "-o", "recording", *options, "--"]
    job = subprocess.Popen([*run, *launch], cwd=folder, env=environment)
    try:
        yield job
    finally:
        job.terminate()
        job.wait()


def await_status(folder: Path, job: Job, is_ready: Callable[[Report], bool]) -> Report:
    deadline, live = time.monotonic() + VERDICT_TIMEOUT, {}
    while time.monotonic() < deadline and job.poll() is None and not is_ready(live):
        time.sleep(1)
        live = status(folder, "live")
    return live


def faults(folder: Path, launch: rig.Words, hang: str) -> list[str]:
    planted = {**PLANTED, **IN_PYTORCH}[hang]

    def is_ready(live: Report) -> bool:
        # A rank that is slow to start is absent too.
        has_begun = (folder / "hanging").exists() or any(
            rank["last_call"] == "MPI_Barrier" for rank in live.get("ranks", [])
        )
        return ruling(live) == planted and (has_begun or planted[0] == "mismatch")

    with running(folder, launch) as job:
        live = await_status(folder, job, is_ready)
        if hang in IN_PYTORCH:
            time.sleep(3)
            live = status(folder, "live")
    # A launcher can end before its ranks have.
    deadline, killed = time.monotonic() + VERDICT_TIMEOUT, status(folder, "killed")
    while time.monotonic() < deadline and any(r["process"] != "ended" for r in killed["ranks"]):
        time.sleep(0.2)
        killed = status(folder, "killed")
    found = {"live": live, "killed": killed}
    return [
        f"{hang}, {when}: expected {planted}, got {ruling(one)}: {one.get('text')}"
        for when, one in found.items()
        if ruling(one) != planted
    ]


def test_planted_hangs(folder: Path) -> Iterator[str]:
    flags = ["-ccbin", "mpicxx", "-lnccl"]
    program = rig.compile_cuda(folder, "hangs.cu", flags, "program")
    with ThreadPoolExecutor(len(PLANTED)) as pool:
        launch = [*rig.mpirun(3), program]
        for found in pool.map(lambda it: faults(folder / it, [*launch, it], it), PLANTED):
            yield from found


def test_divergence_in_pytorch(folder: Path) -> Iterator[str]:
    yield from faults(folder / "extra", [*rig.torchrun(3), rig.HERE / "hangs_job.py", "extra"], "extra")
    if "log_outlier" not in (text := (folder / "extra/killed.txt").read_text()):
        yield f"the extra call's path is missing: {text}"


def test_idle_by_design(folder: Path) -> Iterator[str]:
    """Workers that wait on the GPU for a request are stuck, unless that wait is declared."""
    launch = [*rig.torchrun(3), rig.HERE / "hangs_job.py", "server"]
    yield from faults(folder / "undeclared", launch, "server")
    with running(folder / "declared", launch, ["--idle-at", "ncclBroadcast,ncclBcast"]) as job:
        live = await_status(folder / "declared", job, lambda it: "idle for" in it.get("text", ""))
    if live.get("verdict") != "running" or "idle for" not in live["text"]:
        yield f"it is not idle: {live.get('text')}"


def test_graph_with_an_all_to_all(folder: Path) -> Iterator[str]:
    launch = [*rig.torchrun(3), rig.HERE / "hangs_job.py", "graph"]
    yield from faults(folder / "graph", launch, "graph")
