"""With `--gpu`, another library's collective kernels are matched within each replica."""

from collections.abc import Iterator
from pathlib import Path

import hangs
import rig


def launch(folder: Path, way: str, fault: str) -> rig.Words:
    program = rig.compile_cuda(folder, "collective_kernels.cu", ["-lnccl"], f"{way}-{fault}")
    return [*rig.mpirun(4), program, way, fault]


def test_late_rank(folder: Path) -> Iterator[str]:
    for way in ("plain", "graph"):
        rig.record(folder, launch(folder, way, "late"), ["--gpu"])
        report = rig.report(folder)
        yield from rig.blemishes(report)
        timed = {row["rank"]: row["timed"] for row in report["gpu_operations"]}
        yield from rig.differences({0: 20, 1: 20, 2: 40, 3: 40}, timed)
        kernels = {row["name"].split("(")[0] for row in report["kernels"]}
        if kernels != {"attention", "vllm::cross_device_reduce_1stage"}:
            yield f"{way}: the kernels are {kernels}"
        if [it["rank"] for it in report["findings"] if it["kind"] == "late_rank"] != [3]:
            yield f"{way}: the findings are {report['findings']}"


def test_absent_rank(folder: Path) -> Iterator[str]:
    words = "never entered kernel cross_device_reduce_1stage #30"
    command = launch(folder, "graph", "absent")
    yield from hangs.faults(folder / "job", command, ("absent", [3]), words, ["--gpu"])
