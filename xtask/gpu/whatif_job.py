"""Training with a planted fault: whatif_job.py ddp none|loader|kernel, or pipeline none|stage.

Rank 0 prints the loop's time as `loop_ns=`. The GPU's work is a kernel that watches the clock, so
its length hardly depends on the other ranks with which it shares the GPU.
"""

import os
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from shared_gpu import pose_as_own_host
from torch.autograd.function import FunctionCtx
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.nn.functional import mse_loss

CYCLES_PER_MS = 1_900_000
WIDTH, BATCH, MICROBATCHES = 64, 24, 6
WARM_UP_STEPS = 2
SLOW_RANK = 1

me, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
job, fault = sys.argv[1:]
device = torch.device("cuda", 0)
Step = Callable[[bool], None]


class Busy(torch.autograd.Function):
    """Keeps the GPU busy for so many milliseconds in each pass, forward and backward."""

    @staticmethod
    def forward(context: FunctionCtx, values: torch.Tensor, ms: int) -> torch.Tensor:
        context.ms = ms
        torch.cuda._sleep(ms * CYCLES_PER_MS)
        return values.clone()

    @staticmethod
    def backward(context: FunctionCtx, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        torch.cuda._sleep(context.ms * CYCLES_PER_MS)
        return gradient, None


class Layer(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(WIDTH, WIDTH)
        self.ms = 1

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return Busy.apply(self.linear(values), self.ms)


def data_parallel(layer: Layer, batch: torch.Tensor) -> Step:
    model = torch.nn.parallel.DistributedDataParallel(layer)

    def step(is_faulty: bool) -> None:
        is_slow = is_faulty and me == SLOW_RANK
        time.sleep(0.08 if is_slow and fault == "loader" else 0.02)
        layer.ms = 70 if is_slow and fault == "kernel" else 40
        mse_loss(model(batch), batch).backward()

    return step


def pipeline(layer: Layer, batch: torch.Tensor) -> Step:
    stage = PipelineStage(layer, me, ranks, device)
    schedule = Schedule1F1B(stage, MICROBATCHES, loss_fn=mse_loss)

    def step(is_faulty: bool) -> None:
        layer.ms = 70 if is_faulty and stage.is_last else 40
        inputs = [batch] if stage.is_first else []
        schedule.step(*inputs, target=batch if stage.is_last else None)

    return step


def main() -> None:
    pose_as_own_host(me)
    torch.cuda.set_device(device)
    layer, batch = Layer().to(device), torch.randn(BATCH, WIDTH, device=device)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.01)

    def update() -> None:
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()

    # Ranks load their kernels at different speeds, so that must be over before they first meet.
    for rows in batch, batch[: BATCH // MICROBATCHES].clone().requires_grad_():
        mse_loss(layer(rows), rows.detach()).backward()
        update()
    dist.init_process_group("nccl", device_id=device)
    build, steps = {"ddp": (data_parallel, 40), "pipeline": (pipeline, 8)}[job]
    step = build(layer, batch)

    def train(steps: int, is_faulty: bool) -> int:
        """Returns when all ranks had ended."""
        for _ in range(steps):
            step(is_faulty)
            update()
        dist.barrier()
        torch.cuda.synchronize()
        return time.monotonic_ns()

    begun = train(WARM_UP_STEPS, is_faulty=False)
    ended = train(steps, is_faulty=fault != "none")
    if me == 0:
        print(f"loop_ns={ended - begun}", flush=True)
    dist.destroy_process_group()


main()
