"""The least time that work could take, from what this device does at its best."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

import surround_ops.winograd  # noqa: F401 (registers the op)
from surround.bench.timing import Work, milliseconds
from surround.engine.devices import half_type

REPLAYED = 20
"""Calls in one CUDA graph."""


class Limits(NamedTuple):
    """Bytes count both what is read and what is written. A GPU multiplies in half precision."""

    bytes_per_ms: float
    multiply_adds_per_ms: float
    launch_ms: float


@functools.cache
def limits(device: str) -> Limits:
    dtype, side = (half_type(), 8192) if device == "cuda" else (torch.float32, 1024)
    source, target = torch.ones(2, 2**25, device=device)
    matrix, product = torch.rand(2, side, side, device=device, dtype=dtype)
    works = (
        lambda: torch.neg(source, out=target),
        lambda: torch.mm(matrix, matrix, out=product),
        target[:1].zero_,
    )
    copy, multiply, launch = (best_ms(work, device) for work in works)
    if device == "cpu":  # on some, convolutions have the faster library
        pixels = matrix.view(1, 32, -1, side).permute(0, 3, 1, 2)
        multiply = min(
            multiply, best_ms(lambda: torch.conv2d(pixels, product[..., None, None]), device)
        )
    return Limits(2 * source.nbytes / copy, side**3 / multiply, launch)


def floor_ms(device: str, *moved: Tensor | int, multiply_adds: float = 0) -> float:
    """For one kernel that reads or writes each of `moved`, tensors or numbers of bytes, once."""
    limit, size = limits(device), sum(x.nbytes if isinstance(x, Tensor) else x for x in moved)
    return limit.launch_ms + max(
        size / limit.bytes_per_ms, multiply_adds / limit.multiply_adds_per_ms
    )


@torch.no_grad()
def count_multiply_adds(model: nn.Module, *inputs: object) -> float:
    """In convolutions and matrix products. On the meta device it takes no time."""
    winograd = torch.ops.surround.winograd_conv
    with FlopCounterMode(display=False, custom_mapping={winograd: _winograd_flops}) as counter:
        model(*inputs)
    return counter.get_total_flops() / 2


def _winograd_flops(features: torch.Size, weight: torch.Size, *_: object, **__: object) -> int:
    count, _channels, height, width = features
    return 2 * count * math.ceil(height / 4) * math.ceil(width / 4) * weight.numel()


def best_ms(work: Work, device: str) -> float:
    """A GPU replays the work from a graph, since launching it can take longer than doing it."""
    work()
    if device != "cuda":
        return min(milliseconds(work) for _ in range(9))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(REPLAYED):
            work()
    return min(milliseconds(graph.replay, device) for _ in range(9)) / REPLAYED
