"""The models, each as a function that runs one step."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from workloads.cuda import DEVICE, Step, graphed

HEAD_WIDTH = 64
VOCABULARY = 32768


class Block(nn.Module):
    """One pre-norm transformer layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        """Maps batch x length x width to the same shape."""
        batch, length, width = x.shape
        heads = (
            part.view(batch, length, -1, HEAD_WIDTH).transpose(1, 2) for part in self.qkv(self.norm(x)).chunk(3, 2)
        )
        query, key, value = heads
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).reshape(batch, length, width))
        return x + self.feed(x)


def blocks(layers: int, width: int) -> nn.Module:
    """Returns a stack of transformer layers."""
    with DEVICE:
        return nn.Sequential(*(Block(width) for _ in range(layers))).bfloat16()


def training(
    layers: int, width: int, batch: int, length: int, *, micro_batches: int = 1, compiled: bool = False
) -> Step:
    """One fused AdamW update of a bf16 language model."""
    with DEVICE:
        ends = nn.Embedding(VOCABULARY, width), nn.LayerNorm(width), nn.Linear(width, VOCABULARY, bias=False)
        model = nn.Sequential(ends[0], blocks(layers, width), *ends[1:]).bfloat16()
        tokens, targets = torch.randint(VOCABULARY, (2, batch, length))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    forward = torch.compile(model) if compiled else model

    def step() -> None:
        for _ in range(micro_batches):
            functional.cross_entropy(forward(tokens).flatten(0, 1), targets.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def decoding(layers: int = 24, width: int = 1024) -> Step:
    """One replay of a graph that holds the forward pass for one token of eight sequences."""
    model = blocks(layers, width).requires_grad_(False)
    x = torch.randn(8, 1, width, device=DEVICE, dtype=torch.bfloat16)
    return graphed(lambda: model(x))


class Regression:
    """GPU-bound training in a few dozen kernels and about 5 ms a step.

    Memory bandwidth bounds its kernels. Big matrix products would throttle the clock, and so run faster in a loop
    with idle time than in the same loop without it.
    """

    def __init__(self) -> None:
        with DEVICE:
            self.model = nn.Sequential(*(part for _ in range(4) for part in (nn.Linear(256, 256), nn.GELU())))
            self.x = torch.randn(1 << 19, 256, dtype=torch.bfloat16)
        self.optimizer = torch.optim.AdamW(self.model.bfloat16().parameters(), lr=1e-5, fused=True)

    def loss(self) -> Tensor:
        """Runs the forward pass."""
        return functional.mse_loss(self.model(self.x), self.x)

    def update(self) -> None:
        """Applies and clears the gradients."""
        self.optimizer.step()
        self.optimizer.zero_grad()

    def step(self) -> Tensor:
        """Runs a whole step, and returns its loss."""
        loss = self.loss()
        loss.backward()
        self.update()
        return loss.detach()
