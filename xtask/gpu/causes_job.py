"""DDP without annotations, in which rank 1 has one fault: causes_job.py FAULT."""

import gc
import os
import sys
import tempfile
import time

import torch
import torch.distributed as dist
from shared_gpu import pose_as_own_host

STEPS = 40

me = int(os.environ["RANK"])
fault = sys.argv[1] if me == 1 else "none"


class Samples(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return STEPS

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(0.15 if fault == "data_loader" else 0)
        return torch.ones(64)


def save_checkpoint(state: torch.Tensor) -> None:
    with tempfile.NamedTemporaryFile(suffix=".pt") as file:
        file.write(state.numpy().data)
        file.flush()
        os.fsync(file.fileno())


def count_tokens() -> int:
    return sum(len(str(number)) for number in range(1_500_000))


def train() -> None:
    pose_as_own_host(me)
    torch.cuda.set_device(0)
    layers = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 1)).cuda()
    optimizer = torch.optim.SGD(layers.parameters(), lr=0.01)
    # Ranks load their kernels at different speeds, so that must be over before they first meet.
    layers(torch.ones(1, 64, device="cuda")).sum().backward()
    optimizer.step()
    state = torch.ones(50_000_000)
    dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
    model = torch.nn.parallel.DistributedDataParallel(layers)
    for batch in torch.utils.data.DataLoader(Samples(), num_workers=1):
        if fault == "gc":
            gc.collect()
        elif fault == "io":
            save_checkpoint(state)
        elif fault == "work":
            count_tokens()
        optimizer.zero_grad()
        loss = model(batch.cuda()).sum()
        loss.backward()
        optimizer.step()
        loss.item()
    dist.destroy_process_group()


train()
