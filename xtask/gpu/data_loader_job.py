"""DDP with one slow data loader: data_loader_job.py SLOW_RANK WORKERS hooks|model|compiled."""

import os
import sys
import time

import rankscope
import torch
import torch.distributed as dist
from shared_gpu import pose_as_own_host

STEPS = 25

me, slow_rank, workers, way = (
    int(os.environ["RANK"]),
    int(sys.argv[1]),
    int(sys.argv[2]),
    sys.argv[3],
)


class Samples(torch.utils.data.Dataset):
    transform = torch.nn.Identity()

    def __len__(self) -> int:
        return STEPS

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(0.3 if me == slow_rank else 0.005)
        return self.transform(torch.ones(64))


pose_as_own_host(me)
torch.cuda.set_device(0)
layers = torch.nn.Sequential(
    torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
).cuda()
if way == "compiled":
    layers = torch.compile(layers, backend="eager", fullgraph=True)
optimizer = torch.optim.SGD(layers.parameters(), lr=0.01)
# Ranks load their kernels at different speeds, so that must be over before they first meet.
layers(torch.ones(1, 64, device="cuda")).sum().backward()
optimizer.step()
dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
model = torch.nn.parallel.DistributedDataParallel(layers)

rankscope.torch.annotate(model if way == "model" else None)
for batch in torch.utils.data.DataLoader(Samples(), num_workers=workers):
    optimizer.zero_grad()
    loss = model(batch.cuda()).sum()
    loss.backward()
    optimizer.step()
    with torch.cuda.nvtx.range("log"):
        rankscope.counter("loss", loss.item())
dist.destroy_process_group()
