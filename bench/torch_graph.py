"""The strongest GPU peer: a compiled bf16 tower with cuDNN's attention, replayed as one CUDA graph.

Its input and its result stay on the card.
"""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


@dataclass(frozen=True)
class Shape:
    blocks: int = 27
    heads: int = 16
    head_size: int = 72
    feed_forward: int = 4304
    output: int = 2560
    patch_values: int = 3 * 16 * 16

    @property
    def width(self) -> int:
        return self.heads * self.head_size


def turned(x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    low, high = x.float().chunk(2, -1)
    return torch.cat([low * cosines - high * sines, high * cosines + low * sines], -1).to(x.dtype)


class Block(nn.Module):
    """It takes the last block's addition undone, so that compiling blocks singly loses no fusion."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.first_norm, self.second_norm = nn.LayerNorm(shape.width), nn.LayerNorm(shape.width)
        self.qkv, self.projection = (
            nn.Linear(shape.width, 3 * shape.width),
            nn.Linear(shape.width, shape.width),
        )
        self.up, self.down = (
            nn.Linear(shape.width, shape.feed_forward),
            nn.Linear(shape.feed_forward, shape.width),
        )

    def forward(self, x: Tensor, added: Tensor, cosines: Tensor, sines: Tensor) -> tuple[Tensor, Tensor]:
        x = x + added
        q, k, v = self.qkv(self.first_norm(x)).unflatten(-1, (3, self.heads, -1)).unbind(-3)
        parts = (part.transpose(1, 2) for part in (turned(q, cosines, sines), turned(k, cosines, sines), v))
        x = x + self.projection(functional.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2))
        return x, self.down(functional.gelu(self.up(self.second_norm(x)), approximate="tanh"))


def replayed_milliseconds(work: Callable[[], object], runs: int) -> float:
    with torch.no_grad(), sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        for _ in range(2):
            work()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
    times = []
    for _ in range(1 + runs):
        start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return median(times[1:])


def tower_milliseconds(shape: Shape, tokens: int, runs: int) -> float:
    with torch.device("cuda"):
        joined, rows = 4 * shape.width, 4 * tokens
        embed, norm = (
            nn.Linear(shape.patch_values, shape.width).bfloat16(),
            nn.LayerNorm(shape.width).bfloat16(),
        )
        blocks = [torch.compile(Block(shape).bfloat16(), dynamic=False) for _ in range(shape.blocks)]
        merger = nn.Sequential(
            nn.Linear(joined, joined), nn.GELU(), nn.Linear(joined, shape.output)
        ).bfloat16()
        patches, positions = (
            torch.randn(1, rows, width).bfloat16() for width in (shape.patch_values, shape.width)
        )
        angles = 6 * torch.rand(rows, 1, shape.head_size // 2)
    cosines, sines = angles.cos(), angles.sin()

    def work() -> object:
        x, added = positions, embed(patches)
        for block in blocks:
            x, added = block(x, added, cosines, sines)
        return merger(norm(x + added).view(tokens, joined))

    return replayed_milliseconds(work, runs)
