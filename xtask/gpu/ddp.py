"""Data-parallel training, in which each step all-reduces every gradient exactly once."""

import torch
import torch.distributed as dist
from ledger import expect, me
from shared_gpu import pose_as_own_host
from torch import nn

STEPS = 5

pose_as_own_host(me)
torch.cuda.set_device(0)
dist.init_process_group("nccl")

layers = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.Linear(1024, 10))
model = nn.parallel.DistributedDataParallel(layers.cuda(), bucket_cap_mb=1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
gradient_bytes = sum(parameter.nbytes for parameter in model.parameters())

for _ in range(STEPS):
    optimizer.zero_grad()
    loss = model(torch.randn(32, 512, device="cuda")).square().mean()
    expect("ncclAllReduce", sent=gradient_bytes, received=gradient_bytes)
    loss.backward()
    optimizer.step()

torch.cuda.synchronize()
dist.destroy_process_group()
