"""Explicit torch.distributed calls on bfloat16, each of which is one NCCL call."""

import torch
import torch.distributed as dist
from ledger import expect, me
from shared_gpu import pose_as_own_host

COUNT = 1000
BYTES = 2 * COUNT
ROOT = 1

pose_as_own_host(me)
torch.cuda.set_device(0)
dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
ranks = dist.get_world_size()


def filled(value: int, count: int = COUNT) -> torch.Tensor:
    return torch.full((count,), value, dtype=torch.bfloat16, device="cuda")


for _ in range(3):
    one = filled(1)
    expect("ncclAllReduce", sent=BYTES, received=BYTES)
    dist.all_reduce(one)
    assert one[0] == ranks

everyone = filled(0, ranks * COUNT)
expect("ncclAllGather", sent=BYTES, received=ranks * BYTES)
dist.all_gather_into_tensor(everyone, filled(me))
assert everyone[-1] == ranks - 1

expect("ncclReduceScatter", sent=ranks * BYTES, received=BYTES)
dist.reduce_scatter_tensor(one, everyone)
assert one[0] == ranks * me

one = filled(me)
expect("ncclBroadcast", sent=BYTES * (me == ROOT), received=BYTES * (me != ROOT))
dist.broadcast(one, ROOT)
assert one[0] == ROOT

if me % 2 == 0:
    expect("ncclSend", sent=BYTES, to=me + 1)
    dist.send(filled(me), me + 1)
else:
    expect("ncclRecv", received=BYTES)
    dist.recv(one, me - 1)
    assert one[0] == me - 1

torch.cuda.synchronize()
dist.destroy_process_group()
