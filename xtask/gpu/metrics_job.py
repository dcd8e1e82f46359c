"""Keeps the GPU busy, and prints what nvidia-smi and the kernel say of that meanwhile."""

import json
import subprocess
import time
from pathlib import Path

import torch
import torch.distributed as dist

FIELDS = {
    "gpu_utilisation": ("utilization.gpu", 1),
    "gpu_memory": ("memory.used", 1 << 20),
    "gpu_power": ("power.draw", 1000),
    "gpu_temperature": ("temperature.gpu", 1),
    "gpu_core_clock": ("clocks.sm", 1),
    "gpu_memory_clock": ("clocks.mem", 1),
}


def ask_nvidia_smi() -> dict[str, float]:
    uuid = str(torch.cuda.get_device_properties(0).uuid).removeprefix("GPU-")
    query = "--query-gpu=" + ",".join(field for field, _ in FIELDS.values())
    command = ["nvidia-smi", f"--id=GPU-{uuid}", query, "--format=csv,noheader,nounits"]
    values = subprocess.check_output(command, text=True).split(",")
    pairs = zip(FIELDS.items(), values, strict=True)
    return {name: float(value) * scale for (name, (_, scale)), value in pairs if "[" not in value}


def sampler_cpu_ns() -> dict[str, int]:
    times = {}
    for file in Path("/proc/self/task").glob("*/schedstat"):
        name = file.with_name("comm").read_text().strip()
        if name.startswith("rankscope-"):
            times[name] = int(file.read_text().split()[0])
    return times


def keep_busy(graph: torch.cuda.CUDAGraph, seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        graph.replay()
        torch.cuda.synchronize()


dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
ballast = torch.zeros(4 << 30, dtype=torch.uint8, device="cuda")
matrix = torch.randn(8192, 8192, device="cuda")
product = matrix @ matrix

# Samples are taken during this capture, and a call that disturbed it would make it fail.
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph, capture_error_mode="global"):
    torch.mm(matrix, matrix, out=product)
    time.sleep(2.1)

before, began = sampler_cpu_ns(), time.monotonic()
keep_busy(graph, 3)
for _ in range(100):
    graph.replay()
smi_readings = ask_nvidia_smi()
keep_busy(graph, 1)
seconds = time.monotonic() - began
cost = {name: round((ns - before.get(name, 0)) / seconds) for name, ns in sampler_cpu_ns().items()}
print(json.dumps({"nvidia-smi": smi_readings, "cpu_ns": time.process_time_ns(), "cost": cost}))
dist.destroy_process_group()
