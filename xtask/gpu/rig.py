"""What the GPU tests and benchmarks are built from."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
RANKSCOPE = str(HERE / "rankscope")
DEADLINE = ["timeout", "--kill-after=10", "150"]

LOOPBACK_ONLY = {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_RAS_ENABLE": "0",
    "NCCL_SOCKET_IFNAME": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_pml": "ob1",
}

Report = dict[str, Any]
Words = Sequence[str | Path]


class Skipped(Exception):
    """This machine lacks something that the test needs."""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def torchrun(ranks: int) -> list[str]:
    place = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [sys.executable, "-m", "torch.distributed.run", *place, f"--nproc-per-node={ranks}"]


def mpirun(ranks: int) -> list[str]:
    return ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]


def execute(
    folder: Path, command: Words, env: Mapping[str, str] | None = None, check: bool = True
) -> str:
    """Returns the command's stdout."""
    environment = {**os.environ, **LOOPBACK_ONLY, "TMPDIR": str(folder), **(env or {})}
    words = [*DEADLINE, *command]
    return subprocess.run(
        words, cwd=folder, env=environment, check=check, stdout=subprocess.PIPE, text=True
    ).stdout


def record(
    folder: Path,
    command: Words,
    options: Words = (),
    env: Mapping[str, str] | None = None,
    check: bool = True,
) -> str:
    """Records into `folder`/recording, and returns the job's stdout."""
    run = [RANKSCOPE, "run", "-o", "recording", *options, "--"]
    return execute(folder, [*run, *command], env, check)


def report(folder: Path) -> Report:
    text = execute(folder, [RANKSCOPE, "report", "recording", "--json"])
    (folder / "report.json").write_text(text)
    parsed: Report = json.loads(text)
    return parsed


def compile_cuda(folder: Path, source: str, flags: Words = (), name: str | None = None) -> Path:
    output = folder / (name or Path(source).stem)
    execute(folder, ["nvcc", "-O2", "-g", "-arch=native", HERE / source, *flags, "-o", output])
    return output


def blemishes(report: Report) -> Iterator[str]:
    """Whatever the report of a job that went well should not have."""
    yield from (f"warning: {warning}" for warning in report["warnings"])
    yield from (str(r) for r in report["ranks"] if r["end"] != "finished" or r["lost_events"])
    if report["unmatched_messages"]:
        yield f"{report['unmatched_messages']} unmatched messages"


def differences(expected: Mapping[Any, Any], reported: Mapping[Any, Any]) -> Iterator[str]:
    for key in sorted(expected.keys() | reported.keys(), key=str):
        if expected.get(key, 0) != reported.get(key, 0):
            yield f"{key}: expected {expected.get(key, 0)}, reported {reported.get(key, 0)}"
