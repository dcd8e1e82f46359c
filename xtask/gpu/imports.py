"""The traces and dumps that the installed PyTorch writes give the right rank."""

import json
from collections.abc import Iterator
from pathlib import Path

import rig
from rig import HERE


def test_pytorch(folder: Path) -> Iterator[str]:
    for name in ["traces", "dumps", "active"]:
        (folder / name).mkdir()
    job = [*rig.torchrun(4), HERE / "imports_job.py"]
    rig.execute(folder, job, {"TORCH_FR_BUFFER_SIZE": "2000"})

    def answer(command: str, name: str) -> dict[str, list[dict[str, object]]]:
        words = [HERE / "rankscope", command, "--json", name]
        return json.loads(rig.execute(folder, words, check=False))

    findings = answer("report", "traces")["findings"]
    if [(it["rank"], it["region"]) for it in findings if it["kind"] == "late_rank"] != [
        (3, "load")
    ]:
        yield f"the findings are {findings}"
    for name in ["dumps", "active"]:
        status = answer("status", name)
        if (status["verdict"], status["culprits"]) != ("absent", [2]):
            yield f"{name}: {status['text']}"
