"""NVSHMEM's host calls, on two ranks that share the GPU."""

import importlib.util
import json
from collections.abc import Iterator
from pathlib import Path

import rig

SETTINGS = {
    "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME": "lo",
    "NVSHMEM_REMOTE_TRANSPORT": "none",
    "NVSHMEM_SYMMETRIC_SIZE": "64M",
}
CALLS = {
    "nvshmem_barrier_all": (30, 0),
    "nvshmem_float_put": (30, 12000),
    "nvshmem_free": (1, 0),
    "nvshmem_malloc": (1, 0),
    "nvshmemid_hostlib_finalize": (1, 0),
    "nvshmemid_hostlib_init_attr": (1, 0),
    "nvshmemx_putmem_on_stream": (30, 720),
}


def test_host_calls(folder: Path) -> Iterator[str]:
    wheel = importlib.util.find_spec("nvidia.nvshmem")
    if not wheel or not wheel.submodule_search_locations:
        raise rig.Skipped("it needs NVSHMEM's wheel")
    home = next(iter(wheel.submodule_search_locations))
    flags = ["-rdc=true", f"-I{home}/include", f"-L{home}/lib", f"-Xlinker=-rpath={home}/lib"]
    libraries = ["-l:libnvshmem_host.so.3", "-lnvshmem_device"]
    job = [*rig.mpirun(2), rig.compile_cuda(folder, "nvshmem_job.cu", [*flags, *libraries])]

    rig.record(folder, job, env=SETTINGS)
    report = rig.report(folder)
    yield from rig.blemishes(report)
    own = (it for it in report["calls"] if it["rank"] == 0 and it["name"].startswith("nvshmem"))
    yield from rig.differences(CALLS, {it["name"]: (it["count"], it["bytes_sent"]) for it in own})
    if [(it["kind"], it["rank"]) for it in report["findings"]][:1] != [("late_rank", 1)]:
        yield f"the findings are {report['findings']}"

    (folder / "hang").mkdir()
    options = ["--stuck-after", "3s", "--kill-stuck"]
    rig.record(folder / "hang", [*job, "away"], options, SETTINGS, check=False)
    words = [rig.RANKSCOPE, "status", "--json", "recording"]
    status = json.loads(rig.execute(folder / "hang", words, check=False))
    if (status["verdict"], status["culprits"]) != ("absent", [1]):
        yield status["text"]
