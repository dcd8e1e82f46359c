"""A PyTorch job that stands still: hangs_job.py extra|server|graph|backward."""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from shared_gpu import pose_as_own_host

me = int(os.environ["RANK"])
pose_as_own_host(me)
torch.cuda.set_device(0)
dist.init_process_group("nccl")


def total(value: float) -> float:
    tensor = torch.tensor([value], device="cuda")
    dist.all_reduce(tensor)
    return float(tensor.item())


def log_outlier() -> None:
    total(1.0)


def stand_still() -> None:
    Path("hanging").touch()
    while True:
        time.sleep(1)


def extra() -> None:
    """Rank 1 makes one all-reduce more than the others, which hangs it at the very end."""
    for step in range(50):
        total(1.0)
        if (step, me) == (10, 1):
            log_outlier()
        total(2.0)
    stand_still()


def server() -> None:
    """Rank 0 gets no sixth request."""
    request = torch.zeros(1, device="cuda")
    for number in range(6):
        if (number, me) == (5, 0):
            stand_still()
        dist.broadcast(request, 0)
        total(request.item())


def graph() -> None:
    """Rank 1 stops replaying a graph that begins with an all-to-all."""
    given, dealt = torch.ones(3072, device="cuda"), torch.empty(3072, device="cuda")

    def step() -> None:
        dist.all_to_all_single(dealt, given)
        dist.all_reduce(dealt)

    step()
    torch.cuda.synchronize()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured, capture_error_mode="thread_local"):
        step()
    for number in range(12):
        if (number, me) == (8, 1):
            stand_still()
        captured.replay()
        torch.cuda.synchronize()


def backward() -> None:
    """Rank 1 stops before a step, in a group that has a name."""
    group = dist.new_group(group_desc="mesh_dp")
    layer = torch.nn.Linear(8, 8).cuda()
    model = torch.nn.parallel.DistributedDataParallel(layer, process_group=group)
    for step in range(6):
        if (step, me) == (4, 1):
            stand_still()
        model(torch.ones(8, device="cuda")).sum().backward()
        torch.cuda.synchronize()


{"extra": extra, "server": server, "graph": graph, "backward": backward}[sys.argv[1]]()
