"""The doctor's findings and the sampled metrics, against nvidia-smi."""

import json
from collections.abc import Iterator
from pathlib import Path

import rig

# How far nvidia-smi's one reading may lie outside our samples, as a share of that reading.
TOLERANCE = 0.15


def test_doctor(folder: Path) -> Iterator[str]:
    print(rig.execute(folder, [rig.RANKSCOPE, "doctor"]))
    checks = json.loads(rig.execute(folder, [rig.RANKSCOPE, "doctor", "--json"]))["checks"]
    yield from (str(check) for check in checks if check["status"] == "problem")

    query = ["nvidia-smi", "--query-gpu=driver_version,name,uuid", "--format=csv,noheader"]
    facts = rig.execute(folder, query).strip().replace("\n", ",").split(",")
    expected = [("gpu", fact.strip()) for fact in facts]
    expected += [("mpi", "ABI"), ("nccl", "GPU times"), ("cupti", "CUPTI"), ("recorder", "loads")]
    for subject, words in expected:
        good = (c["text"] for c in checks if (c["subject"], c["status"]) == (subject, "ok"))
        if not any(words in text for text in good):
            yield f"no good {subject} check mentions {words!r}"


def test_gpu_metrics(folder: Path) -> Iterator[str]:
    output = rig.record(folder, [*rig.torchrun(1), rig.HERE / "metrics_job.py"])
    said = json.loads(next(line for line in output.splitlines() if line.startswith("{")))
    print(f"CPU nanoseconds a second, by sampling thread: {said['cost'] or 'not known here'}")
    report = rig.report(folder)
    yield from rig.blemishes(report)

    of_gpu = {row["name"]: row for row in report["metrics"] if row["device"] == 0}
    for name in [*said["nvidia-smi"], "gpu_throttle"]:
        if name not in of_gpu or of_gpu[name]["samples"] < 4:
            yield f"{name} has too few samples: {of_gpu.get(name)}"
    for name, value in said["nvidia-smi"].items():
        if row := of_gpu.get(name):
            print(f"{name}: {row['min']} to {row['max']}, and {value:.0f} by nvidia-smi")
            if not row["min"] - TOLERANCE * value <= value <= row["max"] + TOLERANCE * value:
                yield f"{name}: nvidia-smi says {value}, and the report {row}"

    cpu = sum(row["total"] for row in report["metrics"] if row["name"].startswith("cpu_"))
    if not 0.95 * said["cpu_ns"] <= cpu <= 2 * said["cpu_ns"]:
        yield f"the job had used {said['cpu_ns']} ns of CPU before its end, and the report {cpu}"
