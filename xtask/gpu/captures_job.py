"""Trains and replays a graph until there is a file go. A file profile starts torch.profiler.

It adds each step's end and its length to the file steps, in seconds.
"""

import time
from pathlib import Path

import torch
from kernels_torch import profile_work, training_step


def main() -> None:
    step = training_step(2, is_ddp=True)
    values = torch.zeros(1024, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values.cos_().sin_()
    with open("steps", "w", buffering=1) as steps:
        while not Path("go").exists():
            began = time.time()
            step()
            graph.replay()
            torch.cuda.synchronize()
            print(time.time(), time.time() - began, file=steps)
            if Path("profile").exists():
                profile_work()
                Path("profile").unlink()


if __name__ == "__main__":
    main()
