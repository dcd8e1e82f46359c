"""Runs a script on so many ranks, as torchrun does, but imports PyTorch only once.

It needs a network of its own.
"""

import os
import runpy
import signal
import sys

import torch._dynamo  # noqa: F401

size, sys.argv = int(sys.argv[1]), sys.argv[2:]
os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500", WORLD_SIZE=str(size))
ranks = set()
for rank in range(size):
    if pid := os.fork():
        ranks.add(pid)
        continue
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.exit()

has_failed = False
while ranks:
    pid, status = os.wait()
    ranks.remove(pid)
    if status and not has_failed:
        has_failed = True
        for other in ranks:
            os.kill(other, signal.SIGTERM)
os._exit(has_failed)
