"""Hangs on three ranks, in the way that its argument names."""

import contextlib
import os
import subprocess
import sys
import threading
import time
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


def beat():
    while True:
        store.set(f"alive {me}", "")
        time.sleep(0.1)


def read(step):
    if (step, me, hang) == (3, 1, "recovered"):
        try:
            raise OSError
        except OSError:
            time.sleep(2)
        upload()
    if (step, me) == (3, 1) and hang in ("finally", "thread", "crash", "caught"):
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


# None of these may change a verdict.
if hang == "recovered":
    threading.Thread(target=beat, daemon=True).start()
with contextlib.suppress(RuntimeError):
    store.wait(["resume"], timedelta(seconds=0.1))
if hang == "recovered" and me == 0:
    helper = "import torch; torch.distributed.init_process_group('gloo'); print(flush=1); input()"
    alone = {**os.environ, "WORLD_SIZE": "1", "MASTER_PORT": "29501"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    helper = subprocess.Popen([sys.executable, "-c", helper], env=alone, **pipes)
    helper.stdout.readline()
dist.barrier()

if hang == "thread" and me == 1:
    threading.Thread(target=upload).start()
try:
    train()
except KeyError:
    if hang != "caught":
        raise
    # Its peers' waits fail, and they are gone before it is.
    del model
    dist.destroy_process_group()
    time.sleep(60)
finally:
    if hang == "finally":
        dist.barrier(side)  # the barrier
