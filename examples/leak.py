"""An ordinary training loop with one bad line. It runs out of memory on a card of any size."""

import torch
from torch import nn

VOCABULARY, WIDTH, LENGTH = 8192, 256, 128
BATCH = max(1, torch.cuda.get_device_properties(0).total_memory >> 27)

layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True)
model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), layer, nn.Linear(WIDTH, VOCABULARY)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
predictions: list[torch.Tensor] = []


def train_step() -> None:
    tokens = torch.randint(VOCABULARY, (BATCH, LENGTH), device="cuda")
    logits = model(tokens)
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    predictions.append(logits.detach().softmax(-1))


for _ in range(100):
    train_step()
