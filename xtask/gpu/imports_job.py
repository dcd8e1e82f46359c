"""Leaves PyTorch's own traces of a slow rank, and then its dumps of a rank that never comes.

Four ranks are two pairs. Each step has an all-reduce within the pair, a message to the other
pair, and an all-gather among all.
"""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from shared_gpu import pose_as_own_host

SLOW_RANK, ABSENT_RANK, STEPS = 3, 2, 6

me = int(os.environ["RANK"])
pose_as_own_host(me)
dist.init_process_group("nccl")
pair = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][me // 2]
values, gathered = torch.ones(1024, device="cuda"), torch.ones(4096, device="cuda")


def step() -> None:
    dist.all_reduce(values, group=pair)
    if me < 2:
        dist.recv(values, me + 2)
    else:
        dist.send(values, me - 2)
    dist.all_gather_into_tensor(gathered, values)


step()
dist.batch_isend_irecv([dist.P2POp(how, values, me ^ 1) for how in (dist.isend, dist.irecv)])
torch.cuda.synchronize()
with torch.profiler.profile() as profile:
    dist.barrier()
    for _ in range(STEPS):
        with torch.profiler.record_function("load"):
            time.sleep(0.3 if me == SLOW_RANK else 0.001)
        step()
        torch.cuda.synchronize()
profile.export_chrome_trace(f"traces/{me}.json")

dist.barrier()
torch.cuda.synchronize()
if me != ABSENT_RANK:
    step()
time.sleep(3)
for name, only_active in [("dumps", False), ("active", True)]:
    dump = torch._C._distributed_c10d._dump_nccl_trace(onlyActive=only_active)
    Path(f"{name}/rank_{me}").write_bytes(dump)
time.sleep(2)
os._exit(0)
