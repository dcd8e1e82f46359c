"""A transformer's training step, to be timed or to have its kernels counted.

Usage: python3 kernels_torch.py count|count-profiled|join-profiled
       python3 kernels_torch.py time|time-profiled|time-ddp|time-ddp-large SOCKET
"""

import json
import os
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch.futures import Future
from torch.profiler import ProfilerActivity, profile

REPLAYS = 100
STEPS_IN_A_TURN = 10


def send_to_self(_: None, bucket: torch.distributed.GradBucket) -> Future[torch.Tensor]:
    """NCCL would launch nothing for an all-reduce on one rank."""
    received = torch.empty_like(bucket.buffer())
    work = torch.distributed.all_to_all([received], [bucket.buffer()], async_op=True)
    future: Future[torch.Tensor] = work.get_future().then(lambda _: received)
    return future


def training_step(layers: int, is_ddp: bool = False, batch_size: int = 16) -> Callable[[], None]:
    torch.manual_seed(0)
    options = {"device": "cuda", "dtype": torch.bfloat16}
    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True, **options)
    model = torch.nn.TransformerEncoder(layer, layers)
    if is_ddp:
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
        model = torch.nn.parallel.DistributedDataParallel(model)
        model.register_comm_hook(None, send_to_self)
    optimiser = torch.optim.AdamW(model.parameters())
    batch = torch.randn(batch_size, 512, 768, **options)

    def step() -> None:
        optimiser.zero_grad()
        model(batch).float().square().mean().backward()
        optimiser.step()

    return step


def profiler() -> profile:
    return profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA])


def take_turns(mode: str, address: str) -> None:
    """Connects when it is ready, and answers each byte with the mean nanoseconds of some steps."""
    step = training_step(12, "ddp" in mode, 48 if "large" in mode else 16)
    is_profiled = mode == "time-profiled"

    def mean_time() -> float:
        start = time.perf_counter_ns()
        for _ in range(STEPS_IN_A_TURN):
            step()
            torch.cuda.synchronize()
        return (time.perf_counter_ns() - start) / STEPS_IN_A_TURN

    with profiler() if is_profiled else nullcontext(), socket.socket(socket.AF_UNIX) as benchmark:
        mean_time()
        benchmark.connect(address)
        while benchmark.recv(1):
            benchmark.send(b"%f" % mean_time())
        # What the tools do at the end is not measured, and takes some of them long.
        os._exit(0)


def work() -> None:
    step = training_step(2)
    for _ in range(3):
        with torch.cuda.nvtx.range("step"):
            step()
    values = torch.zeros(1024, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values.cos_().sin_()
    for _ in range(REPLAYS):
        graph.replay()
    torch.cuda.synchronize()


def profile_work() -> None:
    """Writes each kernel's name, its duration, and its delay after its launch, in microseconds."""
    with profiler() as profiled:
        work()
    with tempfile.NamedTemporaryFile("r", suffix=".json") as trace:
        profiled.export_chrome_trace(trace.name)
        with open(trace.name) as written:
            events = json.load(written)["traceEvents"]
    calls = [event for event in events if event.get("cat") in ("cuda_runtime", "cuda_driver")]
    launched = {call["args"]["correlation"]: call["ts"] for call in calls}
    kernels = [
        (event["name"], event["dur"], event["ts"] - launched[event["args"]["correlation"]])
        for event in events
        if event.get("cat") == "kernel"
    ]
    with open("profiled.json", "w") as file:
        json.dump(kernels, file)


def main() -> None:
    match sys.argv[1]:
        case "time" | "time-profiled" | "time-ddp" | "time-ddp-large" as mode:
            take_turns(mode, sys.argv[2])
        case "count":
            work()
        case "count-profiled":
            profile_work()
        case "join-profiled":
            work()
            profile_work()


if __name__ == "__main__":
    main()
