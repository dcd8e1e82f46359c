"""An all-reduce loop in which one rank is late: late_rank_job.py sleep|kernel|balanced RANK.

That rank writes to the file `delayed` how many nanoseconds its delays really took.
"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from shared_gpu import pose_as_own_host

STEPS = 30
SECONDS = 0.1
CYCLES = 300_000_000

me, mode, slow_rank = int(os.environ["RANK"]), sys.argv[1], int(sys.argv[2])
pose_as_own_host(me)
torch.cuda.set_device(0)
gradients = torch.zeros(1024, device="cuda")
# Ranks load their kernels at different speeds, so that must be over before they first meet.
torch.cuda._sleep(1)
torch.cuda.synchronize()
dist.init_process_group("nccl", device_id=torch.device("cuda", 0))

delayed = 0
start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
for _ in range(STEPS):
    runs_kernel = mode == "kernel" and me == slow_rank
    if runs_kernel:
        # The host goes on at once, so only the GPU's times show that this rank is late.
        start.record()
        torch.cuda._sleep(CYCLES)
        end.record()
    elif mode == "balanced" or me == slow_rank:
        before = time.monotonic_ns()
        time.sleep(SECONDS)
        delayed += time.monotonic_ns() - before
    dist.all_reduce(gradients)
    torch.cuda.synchronize()
    if runs_kernel:
        delayed += round(start.elapsed_time(end) * 1e6)

dist.destroy_process_group()
if me == slow_rank:
    Path("delayed").write_text(str(delayed))
