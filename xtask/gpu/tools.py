"""A tool's external ids, and its calls' own, reach the records of their GPU work."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rig import HERE, Words, blemishes, compile_cuda, differences, execute, mpirun, record, report


def heard(folder: Path, ranks: int, options: Words) -> list[list[str]]:
    execute(folder, ["cc", "-shared", "-fPIC", "-I", HERE, HERE / "tool.c", "-o", "libtool.so"])
    job = [*mpirun(ranks), compile_cuda(folder, "tool_job.cu", ["-lnccl"])]
    record(folder, job, [*options, "--tool", "libtool.so"])
    return [line.split(" ", 4) for line in (folder / "heard.0").read_text().splitlines()]


def own_work(lines: list[list[str]]) -> Iterator[str]:
    work = Counter((how, what, tag) for how, what, _, tag, _ in lines if tag in ("4", "5"))
    expected = {
        (how, what, "4"): 1 for how in ["call", "record"] for what in ["kernel", "copy", "memset"]
    }
    yield from differences(
        {**expected, ("call", "graph", "5"): 1, ("record", "kernel", "5"): 2}, work
    )


def test_ids_reach_kernels_and_copies(folder: Path) -> Iterator[str]:
    lines = heard(folder, 2, ["--gpu"])
    found = report(folder)
    yield from blemishes(found)
    yield from own_work(lines)
    calls = [
        (own, tag) for how, what, own, tag, _ in lines if (how, what) == ("call", "ncclAllReduce")
    ]
    kernels = [line for line in lines if line[:2] == ["record", "kernel"]]
    of_nccl = [(own, tag) for _, _, own, tag, name in kernels if "nccl" in name]
    if [tag for _, tag in calls] != ["1", "2", "3"] or of_nccl != calls:
        yield f"the calls had {calls}, and NCCL's kernels {of_nccl}"
    if len(kernels) != sum(row["count"] for row in found["kernels"] if row["rank"] == 0):
        yield f"the tool got {len(kernels)} kernels, and the report has {found['kernels']}"


def test_beside_counters(folder: Path) -> Iterator[str]:
    yield from own_work(heard(folder, 1, ["--counters", "sm__cycles_elapsed.max"]))
    if not report(folder)["counters"]:
        yield "no counter was read"
