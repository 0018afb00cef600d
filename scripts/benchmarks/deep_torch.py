"""The bare PyTorch loop that the deep networks are measured against. It uses none of hepmva's code.

Each encoder takes a batch and the mask of its places, and has the architecture that hepmva's options of the
same names give.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

SCORING_BATCH = 500


def _build_relu_layers(widths: Sequence[int]) -> nn.Sequential:
    return nn.Sequential(*(part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())))


def _pool_objects(x: Tensor, present: Tensor) -> Tensor:
    return (x * present[..., None]).sum(dim=1) / x.shape[1]


class Convolutional(nn.Module):
    def __init__(self, filters: Sequence[int], pool: Sequence[int], batch_norm: bool) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for channels, side in zip(pairwise((1, *filters)), pool, strict=True):
            self.layers.append(nn.Conv2d(*channels, 3, padding=1, bias=not batch_norm))
            if batch_norm:
                self.layers.append(nn.BatchNorm2d(channels[1]))
            if side > 1:
                self.layers.append(nn.MaxPool2d(side))
            self.layers.append(nn.ReLU(inplace=True))
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor, present: Tensor) -> Tensor:
        return self.layers(x[..., None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)


class Recurrent(nn.Module):
    """An LSTM over the padding too, which on a CPU is faster than packing the sequences."""

    def __init__(self, features: int, units: int, readout: str) -> None:
        super().__init__()
        self.cells, self.readout = nn.LSTM(features, units, batch_first=True), readout

    def forward(self, x: Tensor, present: Tensor) -> Tensor:
        states, _ = self.cells(x)
        if self.readout == "sum":
            return _pool_objects(states, present)
        return states[torch.arange(len(x)), present.sum(dim=1) - 1]


class _Block(nn.Module):
    """As nn.TransformerEncoderLayer with norm_first, but lighter."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width, elementwise_affine=False)
        self.split, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.dense = _build_relu_layers((width, 2 * width)).append(nn.Linear(2 * width, width))

    def forward(self, x: Tensor, present: Tensor) -> Tensor:
        parts = self.split(self.norm(x)).unflatten(2, (3, self.heads, -1)).unbind(2)
        mixed = functional.scaled_dot_product_attention(
            *(part.transpose(1, 2) for part in parts), attn_mask=present[:, None, None]
        )
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return x + self.dense(self.norm(x))


class Transformer(nn.Module):
    def __init__(self, features: int, embedding: Sequence[int], layers: int, heads: int) -> None:
        super().__init__()
        self.embedding = _build_relu_layers((features, *embedding))
        self.blocks = nn.ModuleList(_Block(embedding[-1], heads) for _ in range(layers))

    def forward(self, x: Tensor, present: Tensor) -> Tensor:
        x = self.embedding(x)
        for block in self.blocks:
            x = block(x, present)
        return _pool_objects(x, present)


class Classifier(nn.Module):
    def __init__(self, method: str, shape: Sequence[int], hidden: int, **options) -> None:
        super().__init__()
        if method == "cnn":
            self.encoder = Convolutional(**options)
        else:
            self.encoder = {"rnn": Recurrent, "attention": Transformer}[method](shape[1], **options)
        width = self.encoder.eval()(*to_tensors(np.zeros((1, *shape), np.float32))).shape[1]
        self.head = _build_relu_layers((width, hidden)).append(nn.Linear(hidden, 1))

    def forward(self, x: Tensor, present: Tensor) -> Tensor:
        return self.head(self.encoder(x, present))[:, 0]


def to_tensors(padded: np.ndarray) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(np.nan_to_num(padded)), torch.from_numpy(~np.isnan(padded[:, :, 0]))


def train_network(
    network: Classifier, x: Tensor, present: Tensor, y: Tensor, epochs: int, batch_size: int, learning_rate: float
) -> None:
    network.train()
    optimiser = torch.optim.Adam(network.parameters(), learning_rate, fused=True)
    for _ in range(epochs):
        for batch in torch.randperm(len(x)).split(batch_size):
            optimiser.zero_grad()
            functional.binary_cross_entropy_with_logits(network(x[batch], present[batch]), y[batch]).backward()
            optimiser.step()


@torch.inference_mode()
def score_events(network: Classifier, x: Tensor, present: Tensor) -> np.ndarray:
    network.eval()
    return torch.cat(list(map(network, x.split(SCORING_BATCH), present.split(SCORING_BATCH), strict=True))).numpy()
