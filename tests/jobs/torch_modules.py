"""Stops with a forward pass, or a backward one, under way."""

import os
import sys

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.expand = nn.Linear(64, width, bias=False)
        self.shrink = nn.Linear(width, 64, bias=False)

    def forward(self, x):
        x = self.expand(x)  # expand
        return self.shrink(x)  # shrink


class Model(nn.Module):
    def __init__(self, names):
        super().__init__()
        self.blocks = nn.ModuleDict({name: Block(256 * (index + 1)) for index, name in enumerate(names)})

    def forward(self, x):
        for block in self.blocks.values():
            x = block(x)
        return x


x = torch.empty(1024, 64, device="cuda")
# Later modules take the addresses of these.
for _ in range(5):
    Model(["old", "older"]).cuda()(x).sum().backward()
model = Model(["first", "second"]).cuda()
loss = model(x).sum()
loss.backward(retain_graph=True)  # backward
torch.cuda.synchronize()
sys.stdout.flush()
os._exit(0)
