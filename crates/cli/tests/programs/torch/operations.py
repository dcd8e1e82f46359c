"""Each of Gloo's operations on three ranks, with sizes that tell them apart."""

import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

dist.init_process_group("gloo")
me = dist.get_rank()


def several(count, dtype=torch.float32):
    return [torch.ones(count, dtype=dtype) for _ in range(3)]


dist.barrier()
dist.broadcast(torch.ones(10, dtype=torch.float16), src=1)
dist.reduce(torch.ones(10, dtype=torch.float64), dst=2)
dist.all_reduce(torch.ones(7, dtype=torch.bfloat16))
dist.gather(torch.ones(2), several(2) if me == 1 else None, dst=1)
dist.scatter(torch.ones(3), several(3) if me == 2 else None, src=2)
dist.all_gather(several(5, torch.int8), torch.ones(5, dtype=torch.int8))
dist.all_to_all_single(torch.ones(3 * (me + 1)), torch.ones(6), [me + 1] * 3, [1, 2, 3])

work = dist.all_reduce(torch.ones(1), async_op=True)
while not work.is_completed():
    time.sleep(0.001)

if me == 0:
    assert {dist.recv(torch.ones(9), tag=5) for _ in range(2)} == {1, 2}
    dist.send(torch.ones(11), 2)
else:
    dist.send(torch.ones(9), 0, tag=5)
if me == 2:
    dist.recv(torch.ones(11), 0)

# An exception passes through the recorder.
try:
    dist.broadcast(torch.ones(1), src=0, group=dist.new_group([0, 1, 2]), async_op=True).wait()
    dist.distributed_c10d._get_default_store().wait(["never"], timedelta(seconds=0.1))
except RuntimeError:
    pass
else:
    raise AssertionError("the wait did not time out")

pair = dist.new_group([0, 2], group_desc="ends")
if me != 1:
    dist.barrier(pair)
init_device_mesh("cpu", (3, 1), mesh_dim_names=("dp", "tp"))
dist.destroy_process_group()
