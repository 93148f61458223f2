"""A PyTorch program that trains from its checkpoint on, and saves that after each epoch."""

import argparse
import os
import signal

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("checkpoint")
parser.add_argument("--die-in-epoch", type=int)
options = parser.parse_args()

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
data = TensorDataset(torch.randn(24, 4), torch.randn(24, 2))
loader = DataLoader(data, 4, sampler=DistributedSampler(data), num_workers=1)
layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 2)
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01)

first = 0
if os.path.exists(options.checkpoint):
    saved = torch.load(options.checkpoint)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    first = saved["epoch"]
print(f"from epoch {first}")

for epoch in range(first, 4):
    loader.sampler.set_epoch(epoch)
    torch.manual_seed(100 * epoch + rank)
    for step, (inputs, targets) in enumerate(loader):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        if (epoch, step, rank) == (options.die_in_epoch, 1, 1):
            os.kill(os.getpid(), signal.SIGKILL)
        optimizer.step()
    optimizer.consolidate_state_dict()
    if rank == 0:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state | {"epoch": epoch + 1}, options.checkpoint)
dist.destroy_process_group()
