"""Holds the savings that rankscope predicts for PyTorch jobs against those that are measured.

Usage: python3 whatif.py RANKSCOPE FOLDER [OPTION...], where FOLDER keeps the recordings, and the
options are those of `rankscope run`, such as --gpu.

A recording includes start-up, so savings are compared in seconds. A point is a hundredth of the
faulty loop's time.
"""

import json
import sys
import tempfile
from pathlib import Path

import rig
from rig import HERE, Report

RANKS = 3
# By job: each fault, and the rank that has it.
FAULTS = {"ddp": {"loader": 1, "kernel": 1}, "pipeline": {"stage": RANKS - 1}}


class Run:
    def __init__(self, results: Path, job: str, fault: str, options: list[str]) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix=f"{job}-{fault}-", dir=results))
        command = [*rig.torchrun(RANKS), HERE / "whatif_job.py", job, fault]
        printed = rig.record(self.folder, command, ["--quiet", *options])
        self.loop_ns = int(printed.split("loop_ns=")[1].split()[0])
        self.report = rig.report(self.folder)

    def saving_ns(self, rank: int) -> int:
        command = [rig.RANKSCOPE, "whatif", "recording", "--json", "--mend", str(rank)]
        answer = json.loads(rig.execute(self.folder, command))
        return int(answer["measured_ns"] - answer["predicted_ns"])


def seconds(ns: int | None) -> str:
    return "" if ns is None else f"{ns / 1e9:.2f}"


def first_finding(report: Report) -> list[str]:
    if not report["findings"]:
        return ["none", "", ""]
    first = report["findings"][0]
    return [first["kind"], str(first["ranks"]), seconds(first["saving_ns"])]


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    rig.RANKSCOPE = str(Path(sys.argv[1]).resolve())
    results, options = Path(sys.argv[2]).resolve(), sys.argv[3:]
    results.mkdir(parents=True, exist_ok=True)

    headings = ["Job", "Loop, s", "Measured saving, s", "First finding", "Its ranks"]
    headings += ["Its saving, s", "Predicted saving, s", "Error, points"]
    print_row(*headings)
    print_row(*["---"] * len(headings))
    for job, faults in FAULTS.items():
        healthy = Run(results, job, "none", options)
        print_row(job, seconds(healthy.loop_ns), "", *first_finding(healthy.report), "", "")
        for fault, rank in faults.items():
            faulty = Run(results, job, fault, options)
            measured, predicted = faulty.loop_ns - healthy.loop_ns, faulty.saving_ns(rank)
            print_row(
                f"{job}, slow {fault}",
                seconds(faulty.loop_ns),
                seconds(measured),
                *first_finding(faulty.report),
                seconds(predicted),
                f"{100 * (predicted - measured) / faulty.loop_ns:+.1f}",
            )


if __name__ == "__main__":
    main()
