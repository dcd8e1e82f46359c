"""Records real NCCL jobs on one GPU, and holds each report against the program's own ledger.

Usage: python3 run.py [FOLDER], where FOLDER keeps the recordings and reports.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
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
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none"]

# Which spelling a framework takes depends on its release, and on the library's.
SYNONYMS = {"ncclBcast": "ncclBroadcast"}

Report = dict[str, Any]
Tally = Counter[tuple[object, ...]]


@dataclass
class Test:
    script: str
    launcher: list[str]
    # Whether the program can know how often each function is called, and from which line.
    knows_calls: bool = True


TESTS = [
    Test("ddp.py", [*TORCHRUN, "--nproc-per-node=4"], knows_calls=False),
    Test("torch_collectives.py", [*TORCHRUN, "--nproc-per-node=4"]),
    Test("cupy_with_mpi.py", [*MPIRUN, "-n", "2", sys.executable]),
]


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


def faults(test: Test, ledger: str, report: Report) -> Iterator[str]:
    expected, reported = tally_ledger(ledger), tally_report(report)
    # The frameworks make calls of their own, so only the functions in the ledger are compared.
    subjects = {subject for _, subject, *_ in expected}
    for key in sorted(expected.keys() | reported.keys()):
        figure, subject, *_ = key
        known = subject in subjects and (test.knows_calls or figure not in ("count", "site"))
        if known and expected[key] != reported[key]:
            yield f"{key}: expected {expected[key]}, reported {reported[key]}"

    yield from (f"warning: {warning}" for warning in report["warnings"])
    yield from (str(r) for r in report["ranks"] if r["end"] != "finished" or r["lost_events"])
    if report["unmatched_messages"]:
        yield f"{report['unmatched_messages']} unmatched messages"


def passes(test: Test, results: Path) -> bool:
    print(f"\n=== {test.script}", flush=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{Path(test.script).stem}-", dir=results))
    job = [RANKSCOPE, "run", "-o", "recording", "--", *test.launcher, str(HERE / test.script)]
    code = subprocess.call(DEADLINE + job, cwd=folder, env=os.environ | LOOPBACK_ONLY)
    if code != 0:
        print(f"FAILED: the job exited with {code}", flush=True)
        return False

    report = subprocess.check_output([RANKSCOPE, "report", "recording", "--json"], cwd=folder)
    (folder / "report.json").write_bytes(report)
    found = list(faults(test, (folder / "ledger").read_text(), json.loads(report)))
    print("\n  ".join(["FAILED:", *found]) if found else "ok", flush=True)
    return not found


def main() -> int:
    results = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp()).resolve()
    results.mkdir(parents=True, exist_ok=True)
    passed = sum(passes(test, results) for test in TESTS)
    print(f"\n{passed} of {len(TESTS)} passed. Recordings and reports are in {results}")
    return 0 if passed == len(TESTS) else 1


if __name__ == "__main__":
    sys.exit(main())
