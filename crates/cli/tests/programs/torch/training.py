"""Trains for 12 steps in the way that its argument names, and prints what must not change."""

import io
import os
import pickle
import sys
import time

import torch
import torch.distributed as dist
from torch._dynamo.utils import counters

way = sys.argv[1]
dist.init_process_group("gloo")
me, store = dist.get_rank(), dist.distributed_c10d._get_default_store()
torch.manual_seed(0)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        time.sleep(0.2 if way == "slow_loaders" or (way, me) == ("slow_loader", 1) else 0)
        return torch.full([8], index + me / 2)


layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
if way == "sharded":
    from torch.distributed.fsdp import fully_shard

    fully_shard(layers[0])
    model = fully_shard(layers)
else:
    model = torch.nn.parallel.DistributedDataParallel(layers, find_unused_parameters=way == "plain")
if way == "compiled":
    model = torch.compile(model, backend="aot_eager")
optimizer = torch.optim.AdamW(model.parameters())
if way == "annotated":
    sys.path.append(os.environ["PACKAGE"])
    import rankscope

    rankscope.torch.annotate(model)

losses = []
for step, batch in enumerate(torch.utils.data.DataLoader(Samples(), num_workers=1)):

    def closure(batch=batch):
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        losses.append(loss.item())

    if way == "closure":
        optimizer.step(closure)
    else:
        closure()
        optimizer.step()
    if way == "late_key" and me == 0:
        time.sleep(0.2)
        store.set(f"go {step}", "")
    elif way == "late_key":
        store.get(f"go {step}")
        time.sleep(0.01)

if way == "compiled":
    torch.save(layers.state_dict(), io.BytesIO())
    with open(f"results.{me}", "w") as results:
        graphs = counters["stats"], list(counters["graph_break"].values())
        print(losses, graphs, len(pickle.dumps(layers[1])), file=results)
dist.destroy_process_group()
