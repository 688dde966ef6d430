"""Models of the usual shapes, in PyTorch alone: a GPU machine need not have any other package."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY = 32_000
HEAD_WIDTH = 128


class Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, hidden: Tensor) -> Tensor:
        wide = hidden.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(hidden.dtype)


def rotate(heads: Tensor, angles: Tensor) -> Tensor:
    first, second = heads.chunk(2, dim=-1)
    return heads * angles.cos() + torch.cat((-second, first), dim=-1) * angles.sin()


class DecoderLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        inner = width * 11 // 4
        self.attention_norm, self.feed_norm = Norm(width), Norm(width)
        self.query, self.key, self.value, self.output = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.gate, self.up = nn.Linear(width, inner, bias=False), nn.Linear(width, inner, bias=False)
        self.down = nn.Linear(inner, width, bias=False)

    def forward(self, hidden: Tensor, angles: Tensor) -> Tensor:
        normed = self.attention_norm(hidden)
        query, key, value = (
            project(normed).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        heads = functional.scaled_dot_product_attention(
            rotate(query, angles), rotate(key, angles), value, is_causal=True
        )
        hidden = hidden + self.output(heads.transpose(1, 2).flatten(2))
        normed = self.feed_norm(hidden)
        return hidden + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.layers = nn.ModuleList(DecoderLayer(width) for _ in range(depth))
        self.norm, self.head = Norm(width), nn.Linear(width, VOCABULARY, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = self.embedding(tokens)
        rates = 10_000 ** -torch.linspace(0, 1, HEAD_WIDTH // 2, device=tokens.device).repeat(2)
        angles = (torch.arange(tokens.shape[1], device=tokens.device)[:, None] * rates).to(hidden.dtype)
        for layer in self.layers:
            hidden = layer(hidden, angles)
        return self.head(self.norm(hidden)).float()


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)]


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *convolution(inputs, width, 1),
            nn.ReLU(inplace=True),
            *convolution(width, width, 3, stride),
            nn.ReLU(inplace=True),
            *convolution(width, 4 * width, 1),
        )
        self.shortcut = nn.Sequential(*(convolution(inputs, 4 * width, 1, stride) if inputs != 4 * width else []))

    def forward(self, images: Tensor) -> Tensor:
        return (self.body(images) + self.shortcut(images)).relu_()


def resnet50() -> nn.Module:
    layers, inputs = [*convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for index in range(count):
            layers.append(Bottleneck(inputs, width, 2 if index == 0 and width > 64 else 1))
            inputs = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))


def training_step(model: nn.Module, inputs: Tensor, labels: Tensor) -> Callable[[], None]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step() -> None:
        functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def llama_step(
    width: int, depth: int, batch: int, length: int, wrap: Callable[[nn.Module], nn.Module] = lambda model: model
) -> Callable[[], None]:
    with torch.device("cuda"):
        model, tokens = Llama(width, depth).bfloat16(), torch.randint(VOCABULARY, (batch, length))
    return training_step(wrap(model), tokens, tokens)


def resnet_step(batch: int) -> Callable[[], None]:
    with torch.device("cuda"):
        return training_step(resnet50(), torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,)))
