"""Rank 1 is late by 0.1 s a step, under PyTorch's own profiler."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
me = dist.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
with torch.profiler.profile() as profiler:
    dist.barrier()
    for _ in range(12):
        with torch.profiler.record_function("load"):
            time.sleep(0.1 * me)
        model(torch.ones(8)).sum().backward()
        dist.all_reduce(torch.ones(1))
profiler.export_chrome_trace(f"traces/{me}.json")
dist.destroy_process_group()
