"""Records NCCL jobs of real frameworks, and holds each report against the program's own ledger."""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import rig
from rig import HERE, Report

# Which spelling a framework takes depends on its release, and on the library's.
SYNONYMS = {"ncclBcast": "ncclBroadcast"}

Tally = Counter[tuple[object, ...]]


def canonical(name: str) -> str:
    name = name.removesuffix("_c").removesuffix("Config")
    return SYNONYMS.get(name, name)


def file_and_line(place: str) -> str:
    return place.rstrip(")").replace("(", "/").rsplit("/", 1)[-1]


def tally_ledger(ledger: str) -> Tally:
    tally: Tally = Counter()
    for line in ledger.splitlines():
        match line.split():
            case ["call", rank, name, place, count, sent, received]:
                tally["count", name, int(rank)] += int(count)
                tally["site", name, int(rank), file_and_line(place)] += int(count)
                tally["bytes_sent", name, int(rank)] += int(sent)
                tally["bytes_received", name, int(rank)] += int(received)
            case ["message", sender, receiver, size]:
                tally["messages", "traffic", int(sender), int(receiver)] += 1
                tally["bytes", "traffic", int(sender), int(receiver)] += int(size)
    return tally


def tally_report(report: Report) -> Tally:
    tally: Tally = Counter()
    for row in report["calls"]:
        for figure in ("count", "bytes_sent", "bytes_received"):
            tally[figure, canonical(row["name"]), row["rank"]] += row[figure]
    for row in report["sites"]:
        site = file_and_line(row["where"])
        tally["site", canonical(row["name"]), row["rank"], site] += row["count"]
    for row in report["traffic"]:
        for figure in ("messages", "bytes"):
            tally[figure, "traffic", row["from"], row["to"]] += row[figure]
    return tally


def faults(folder: Path, figures: tuple[str, ...] | None = None) -> Iterator[str]:
    """`figures` names those that the program can know, if that is not all."""
    report = rig.report(folder)
    expected, reported = tally_ledger((folder / "ledger").read_text()), tally_report(report)
    # The frameworks make calls of their own, so only the functions in the ledger are compared.
    subjects = {subject for _, subject, *_ in expected}

    def known(tally: Tally) -> dict[tuple[object, ...], int]:
        of_subjects = {key: value for key, value in tally.items() if key[1] in subjects}
        return {key: value for key, value in of_subjects.items() if key[0] in (figures or key)}

    yield from rig.differences(known(expected), known(reported))
    yield from untimed_calls(report)
    yield from rig.blemishes(report)


def untimed_calls(report: Report) -> Iterator[str]:
    """Each call that moves data must have become one operation with a GPU time."""
    calls: Tally = Counter()
    timed: Tally = Counter()
    for row in report["calls"]:
        if row["name"].startswith("nccl") and row["bytes_sent"] + row["bytes_received"]:
            calls["timed", canonical(row["name"]), row["rank"]] += row["count"]
    for row in report["gpu_operations"]:
        timed["timed", canonical(row["name"]), row["rank"]] += row["timed"]
    yield from rig.differences(calls, timed)


def test_ddp(folder: Path) -> Iterator[str]:
    rig.record(folder, [*rig.torchrun(4), HERE / "ddp.py"])
    yield from faults(folder, ("bytes_sent", "bytes_received"))


def test_torch_collectives(folder: Path) -> Iterator[str]:
    rig.record(folder, [*rig.torchrun(4), HERE / "torch_collectives.py"])
    yield from faults(folder)


def test_cupy_with_mpi(folder: Path) -> Iterator[str]:
    rig.record(folder, [*rig.mpirun(2), sys.executable, HERE / "cupy_with_mpi.py"])
    yield from faults(folder)


def test_jax(folder: Path) -> Iterator[str]:
    job = [sys.executable, HERE / "jax_psum.py", str(rig.free_port())]
    rig.record(folder, [*rig.mpirun(2), *job], env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    yield from faults(folder, ("count", "bytes_sent", "bytes_received"))
