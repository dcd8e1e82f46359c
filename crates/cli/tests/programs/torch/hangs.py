"""Hangs on three ranks, in the way that its argument names."""

import sys
import threading
from datetime import timedelta

import torch
import torch.distributed as dist

hang = sys.argv[1]
dist.init_process_group("gloo")
me, store = dist.get_rank(), dist.distributed_c10d._get_default_store()
side = dist.new_group(group_desc="side")
layer = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(layer.parameters(), 0.1)
dist.barrier()
impatient = dist.new_group(timeout=timedelta(seconds=8)) if hang == "timeout" else None
model = torch.nn.parallel.DistributedDataParallel(layer, process_group=impatient)


def upload():
    threading.Event().wait()


def read(step):
    if (step, me) == (3, 1) and hang in ("finally", "thread", "crash"):
        raise KeyError("a secret")  # the raise


def train():
    for step in range(6):
        read(step)
        if (step, me, hang) == (3, 1, "exit"):
            sys.exit()
        loss = model(torch.ones(8)).sum()
        if (step, me, hang) == (3, 1, "timeout"):
            upload()
        loss.backward()  # the backward pass
        optimizer.step()
        if (step, me) == (3, 2) and hang == "store":
            store.get("shard")  # the key
        if (step, me) == (3, 0) and hang == "setter":
            upload()
        if step == 3 and hang == "setter":
            store.get("shard")


if hang == "thread" and me == 1:
    threading.Thread(target=upload).start()
try:
    train()
finally:
    if hang == "finally":
        dist.barrier(side)  # the barrier
