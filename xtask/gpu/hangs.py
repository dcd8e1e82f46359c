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
    "stuck_gpu": ("absent", [1]),
    "chain": ("absent", [2]),
    "pipeline": ("absent", [0]),
}
VERDICT_TIMEOUT = 45

Ruling = tuple[str, list[int]]
Job = subprocess.Popen[bytes]


def status(folder: Path, name: str) -> Report:
    command = [rig.RANKSCOPE, "status", "recording", "--stuck-after", "2s"]
    (folder / f"{name}.txt").write_text(rig.execute(folder, command, check=False))
    parsed: Report = json.loads(rig.execute(folder, [*command, "--json"], check=False) or "{}")
    return parsed


def ruling(status: Report) -> Ruling:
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


def faults(
    folder: Path, launch: rig.Words, planted: Ruling, words: str = "", options: rig.Words = ()
) -> list[str]:
    def is_right(one: Report) -> bool:
        return ruling(one) == planted and words in one["text"]

    def is_ready(live: Report) -> bool:
        # A rank that is slow to start is absent too.
        has_begun = (folder / "hanging").exists() or any(
            rank["last_call"] == "MPI_Barrier" for rank in live.get("ranks", [])
        )
        return is_right(live) and (has_begun or planted[0] == "mismatch")

    with running(folder, launch, options) as job:
        live = await_status(folder, job, is_ready)
    # A launcher can end before its ranks have.
    deadline, killed = time.monotonic() + VERDICT_TIMEOUT, status(folder, "killed")
    while time.monotonic() < deadline and any(r["process"] != "ended" for r in killed["ranks"]):
        time.sleep(0.2)
        killed = status(folder, "killed")
    found = {"live": live, "killed": killed}
    return [
        f"{folder.name}, {when}: expected {planted} {words}, got {ruling(one)}: {one.get('text')}"
        for when, one in found.items()
        if not is_right(one)
    ]


def test_planted_hangs(folder: Path) -> Iterator[str]:
    flags = ["-ccbin", "mpicxx", "-lnccl"]
    program = rig.compile_cuda(folder, "hangs.cu", flags, "program")
    with ThreadPoolExecutor(len(PLANTED)) as pool:
        launch = [*rig.mpirun(3), program]
        jobs = pool.map(lambda it: faults(folder / it, [*launch, it], PLANTED[it]), PLANTED)
        for found in jobs:
            yield from found


def test_abort_of_a_static_library(folder: Path) -> Iterator[str]:
    program = rig.compile_cuda(folder, "hangs.cu", ["-ccbin", "mpicxx", "-lnccl_static"])
    rig.record(folder, [*rig.mpirun(3), program, "aborted"], check=False)
    if ruling(found := status(folder, "aborted")) != ("absent", [1]):
        yield f"rank 1 is not named as absent: {found.get('text')}"


def in_pytorch(hang: str) -> rig.Words:
    return [*rig.torchrun(3), rig.HERE / "hangs_job.py", hang]


def test_divergence_in_pytorch(folder: Path) -> Iterator[str]:
    yield from faults(folder / "extra", in_pytorch("extra"), ("mismatch", [1]), "log_outlier")


def test_idle_by_design(folder: Path) -> Iterator[str]:
    """Workers that wait on the GPU for a request are stuck, unless that wait is declared."""
    words = 'broadcast (ncclBroadcast) with SeqNum 11 on process group "default_pg"'
    yield from faults(folder / "undeclared", in_pytorch("server"), ("absent", [0]), words)
    with running(folder / "declared", in_pytorch("server"), ["--idle-at", "ncclB*cast"]) as job:
        live = await_status(folder / "declared", job, lambda it: "idle for" in it.get("text", ""))
    if live.get("verdict") != "running" or "idle for" not in live["text"]:
        yield f"it is not idle: {live.get('text')}"


def test_graph_with_an_all_to_all(folder: Path) -> Iterator[str]:
    yield from faults(folder / "graph", in_pytorch("graph"), ("absent", [1]), "all_to_all_single")


def test_backward_pass(folder: Path) -> Iterator[str]:
    words = 'on process group "mesh_dp"'
    yield from faults(folder / "job", in_pytorch("backward"), ("absent", [1]), words)
    lines = (rig.HERE / "hangs_job.py").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if ".backward()" in text)
    waiter = status(folder / "job", "killed")["ranks"][0]
    if f"hangs_job.py:{line}" not in waiter["where"]:
        yield f"rank 0 waits at {waiter['where']}"


def test_stalled_connection(folder: Path) -> Iterator[str]:
    launch = [*rig.mpirun(3), rig.compile_cuda(folder, "stalled.cu", ["-lnccl"])]
    words = "The connection from rank 1 ("
    yield from faults(folder / "job", launch, ("stalled", []), words, ["--nccl-detail"])
    if (text := (folder / "job/killed.txt").read_text()).count("The connection") != 1:
        yield f"other connections are named too: {text}"
