"""`status` on real NCCL hangs, while the job lives and after it is killed."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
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
VERDICT_TIMEOUT = 45


def status(folder: Path, name: str) -> Report:
    command = [rig.RANKSCOPE, "status", "recording", "--stuck-after", "2s"]
    (folder / f"{name}.txt").write_text(rig.execute(folder, command, check=False))
    parsed: Report = json.loads(rig.execute(folder, [*command, "--json"], check=False) or "{}")
    return parsed


def ruling(status: Report) -> tuple[str, list[int]]:
    return status.get("verdict", ""), status.get("culprits", [])


def faults(folder: Path, launch: rig.Words, hang: str) -> list[str]:
    folder.mkdir()
    environment = {**os.environ, **rig.LOOPBACK_ONLY, "TMPDIR": str(folder)}
    run = [*rig.DEADLINE, rig.RANKSCOPE, "run", "--quiet", "-o", "recording", "--"]
    job = subprocess.Popen([*run, *launch], cwd=folder, env=environment)
    deadline, live = time.monotonic() + VERDICT_TIMEOUT, {}
    try:
        while time.monotonic() < deadline and job.poll() is None:
            time.sleep(1)
            live = status(folder, "live")
            # A rank that is slow to start is absent too.
            is_late = any(rank["last_call"] == "MPI_Barrier" for rank in live.get("ranks", []))
            if ruling(live) == PLANTED[hang] and (is_late or PLANTED[hang][0] == "mismatch"):
                break
    finally:
        job.terminate()
        job.wait()
    # A launcher can end before its ranks have.
    deadline, killed = time.monotonic() + VERDICT_TIMEOUT, status(folder, "killed")
    while time.monotonic() < deadline and any(r["process"] != "ended" for r in killed["ranks"]):
        time.sleep(0.2)
        killed = status(folder, "killed")
    found = {"live": live, "killed": killed}
    return [
        f"{hang}, {when}: expected {PLANTED[hang]}, got {ruling(one)}: {one.get('text')}"
        for when, one in found.items()
        if ruling(one) != PLANTED[hang]
    ]


def test_planted_hangs(folder: Path) -> Iterator[str]:
    flags = ["-ccbin", "mpicxx", "-lnccl"]
    program = rig.compile_cuda(folder, "hangs.cu", flags, "program")
    with ThreadPoolExecutor(len(PLANTED)) as pool:
        launch = [*rig.mpirun(3), program]
        for found in pool.map(lambda it: faults(folder / it, [*launch, it], it), PLANTED):
            yield from found


def test_divergence_in_pytorch(folder: Path) -> Iterator[str]:
    yield from faults(folder / "extra", [*rig.torchrun(3), rig.HERE / "hangs_job.py"], "extra")
    if "log_outlier" not in (text := (folder / "extra/killed.txt").read_text()):
        yield f"the extra call's path is missing: {text}"
