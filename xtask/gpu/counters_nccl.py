"""Two ranks that compute beside their all-reduces, and check the sums."""

import os

import torch
import torch.distributed as dist
from shared_gpu import pose_as_own_host

rank = int(os.environ["RANK"])
pose_as_own_host(rank)
dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
own = torch.zeros(1 << 20, device="cuda")
for step in range(10):
    shared = torch.full((1 << 16,), float(rank + step), device="cuda")
    work = dist.all_reduce(shared, async_op=True)
    own += 1
    work.wait()
    assert shared.min().item() == shared.max().item() == 2 * step + 1
assert own.min().item() == own.max().item() == 10
dist.destroy_process_group()
