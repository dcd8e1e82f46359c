"""Rank 1 makes one all-reduce more than the others, which hangs it at the very end."""

import os
import time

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


for step in range(50):
    loss = total(1.0)
    if (step, me) == (10, 1):
        log_outlier()
    tokens = total(2.0)
while True:
    time.sleep(1)
