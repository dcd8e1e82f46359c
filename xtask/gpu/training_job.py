"""One way of training. Each rank prints its losses, and how many collectives PyTorch has issued.

Usage: training_job.py fsdp|pipeline|compiled STEPS
"""

import json
import sys
from collections.abc import Iterator

import torch
import torch.distributed as dist
from ledger import expect, me
from shared_gpu import pose_as_own_host
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.fsdp import fully_shard

WIDTH, BATCH, MICROBATCHES = 512, 32, 4
ACTIVATION_BYTES = 4 * WIDTH * BATCH
steps = int(sys.argv[2])

pose_as_own_host(me)
torch.cuda.set_device(0)
dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
torch.manual_seed(0)
model = nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(3))).cuda()
torch.manual_seed(me)


def batch() -> torch.Tensor:
    return torch.randn(BATCH, WIDTH, device="cuda")


def fsdp() -> Iterator[float]:
    for module in [*model, model]:
        fully_shard(module)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(batch()).square().mean()
        loss.backward()
        optimizer.step()
        yield loss.item()


def pipeline() -> Iterator[float]:
    """Each rank is a stage. All microbatches go forward, and then all go back."""
    last = dist.get_world_size() - 1
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def receive(peer: int) -> torch.Tensor:
        tensor = batch()
        expect("ncclRecv", received=ACTIVATION_BYTES)
        dist.recv(tensor, peer)
        return tensor

    def send(tensor: torch.Tensor, peer: int) -> None:
        expect("ncclSend", sent=ACTIVATION_BYTES, to=peer)
        dist.send(tensor, peer)

    for _ in range(steps):
        optimizer.zero_grad()
        passes = []
        for _ in range(MICROBATCHES):
            given = (receive(me - 1) if me > 0 else batch()).requires_grad_()
            made = model(given)
            if me < last:
                send(made.detach(), me + 1)
            passes.append((given, made))
        for given, made in passes:
            made.backward(receive(me + 1) if me < last else made.detach())
            if me > 0:
                send(given.grad, me - 1)
        optimizer.step()
        yield made.square().mean().item()


def compiled() -> Iterator[float]:
    """Its all-reduce is captured in the CUDA graph, with the kernels around it."""

    @torch.compile(mode="reduce-overhead", fullgraph=True)
    def step(given: torch.Tensor) -> torch.Tensor:
        return functional.all_reduce(model(given), "sum", dist.group.WORLD).relu().mean()

    with torch.no_grad():
        for _ in range(steps):
            yield step(batch()).item()
    # NCCL cannot be destroyed while a graph holds it.
    torch.compiler.reset()


losses = list({"fsdp": fsdp, "pipeline": pipeline, "compiled": compiled}[sys.argv[1]]())
torch.cuda.synchronize()
issued = dist.group.WORLD._get_sequence_number_for_group()
sys.stdout.write(json.dumps({"rank": me, "losses": losses, "collectives": issued}) + "\n")
sys.stdout.flush()
dist.destroy_process_group()
