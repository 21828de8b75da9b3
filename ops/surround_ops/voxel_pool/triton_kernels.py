"""Voxel pooling on CUDA devices. Every output has one owner, which writes it once.

Most cells hold a few points and those by the cameras hold hundreds, so the best tile depends on
the rig as well as on the GPU. It is found by timing on first use. The tile sets the order of the
sums, so in torch's deterministic mode it is always the first.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 1024
FORWARD_TILES = [
    triton.Config({"CELLS": cells, "STEP": step}, num_warps=warps)
    for cells, step, warps in [
        (4, 16, 4),
        (1, 32, 2),
        (2, 32, 4),
        (4, 32, 8),
        (8, 8, 4),
        (16, 4, 4),
    ]
]
BACKWARD_TILES = [
    triton.Config({"STEP": step}, num_warps=warps)
    for step, warps in [(32, 2), (16, 1), (32, 1), (64, 4)]
]


@triton.jit
def _along(
    origins: tl.tensor, steps: tl.tensor, depth: tl.tensor, live: tl.tensor, size: int, split: int
) -> tuple:
    """On one axis: the cell, the part of it, and whether that is on the grid."""
    at = tl.load(origins, live, 0.0) + tl.load(steps, live, 0.0) * depth
    inside = (at >= 0) & (at < size)
    at = tl.where(inside, at, 0.0)
    return at.to(tl.int32), ((at - tl.floor(at)) * split).to(tl.int32), inside


@triton.jit
def locate_block(
    cells: tl.tensor,
    origins: tl.tensor,
    steps: tl.tensor,
    depths: tl.tensor,
    frame: tl.tensor,
    points: int,
    size_x: int,
    size_y: int,
    size_z: int,
    RAYS: tl.constexpr,
    BINS: tl.constexpr,
    SPLIT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    point = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live, pixel = point < points, point // BINS
    origin, step = origins + 3 * (pixel // RAYS), steps + 3 * pixel
    depth = tl.load(depths + point % BINS, live, 0.0)
    x, part_x, in_x = _along(origin, step, depth, live, size_x, SPLIT)
    y, part_y, in_y = _along(origin + 1, step + 1, depth, live, size_y, SPLIT)
    z, _, in_z = _along(origin + 2, step + 2, depth, live, size_z, SPLIT)
    batch = tl.load(frame + pixel // RAYS, live, 0).to(tl.int32)
    cell = ((((batch * size_x + x) * size_y + y) * size_z + z) * SPLIT + part_x) * SPLIT + part_y
    tl.store(cells + point, tl.where(in_x & in_y & in_z, cell, -1), live)


@triton.jit
def pool_cells(
    depth: tl.tensor,
    context: tl.tensor,
    points: tl.tensor,
    starts: tl.tensor,
    out: tl.tensor,
    num_cells: int,
    num_pixels: int,
    BINS: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    CELLS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    cell, channel = tl.program_id(0) * CELLS + tl.arange(0, CELLS), tl.arange(0, WIDTH)
    is_cell, is_channel = cell < num_cells, channel < CHANNELS
    first, end = tl.load(starts + cell, is_cell, 0), tl.load(starts + cell + 1, is_cell, 0)
    entry = first[:, None] + tl.arange(0, STEP)[None, :]
    point = tl.load(points + entry, entry < end[:, None], -1)
    total = tl.zeros((CELLS, STEP, WIDTH), tl.float32)
    left = tl.max(end - first, 0)
    while left > 0:
        entry += STEP
        coming = tl.load(points + entry, entry < end[:, None], -1)  # in flight beside the features
        weight = tl.load(depth + point, point >= 0, 0.0).to(tl.float32)
        rows = context + (point // BINS).to(tl.int64)[:, :, None] * CHANNELS
        wanted = (point >= 0)[:, :, None] & is_channel[None, None, :]
        features = tl.load(rows + channel[None, None, :], wanted, 0.0).to(tl.float32)
        total += weight[:, :, None] * features
        point, left = coming, left - STEP
    own = out + cell.to(tl.int64)[:, None] * CHANNELS + channel[None, :]
    tl.store(own, tl.sum(total, 1), is_cell[:, None] & is_channel[None, :])


@triton.jit
def differentiate_pixel(
    grad: tl.tensor,
    depth: tl.tensor,
    context: tl.tensor,
    cells: tl.tensor,
    grad_depth: tl.tensor,
    grad_context: tl.tensor,
    num_cells: int,
    num_pixels: int,
    BINS: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    pixel = tl.program_id(0).to(tl.int64)
    channel = tl.arange(0, WIDTH)
    is_channel = channel < CHANNELS
    features = tl.load(context + pixel * CHANNELS + channel, is_channel, 0.0).to(tl.float32)
    total = tl.zeros((STEP, WIDTH), tl.float32)
    for first in range(0, BINS, STEP):
        depth_bin = first + tl.arange(0, STEP)
        is_bin = depth_bin < BINS
        point = pixel * BINS + depth_bin
        cell = tl.load(cells + point, is_bin, -1).to(tl.int64)
        inside = (cell >= 0) & (cell < num_cells)
        rows = grad + cell[:, None] * CHANNELS + channel[None, :]
        upstream = tl.load(rows, inside[:, None] & is_channel[None, :], 0.0).to(tl.float32)
        tl.store(grad_depth + point, tl.sum(upstream * features[None, :], 1), is_bin)
        total += tl.load(depth + point, inside, 0.0).to(tl.float32)[:, None] * upstream
    tl.store(grad_context + pixel * CHANNELS + channel, tl.sum(total, 0), is_channel)


def _tuned(kernel: triton.JITFunction, tiles: list[triton.Config]) -> tuple:
    """The kernel with its fixed tile, and with the fastest."""
    key = ["num_cells", "num_pixels", "BINS", "CHANNELS"]
    return triton.autotune(tiles[:1], key)(kernel), triton.autotune(tiles, key)(kernel)


_POOL = _tuned(pool_cells, FORWARD_TILES)
_DIFFERENTIATE = _tuned(differentiate_pixel, BACKWARD_TILES)


def _may_tune(tensor: Tensor) -> bool:
    return tensor.is_cuda and not torch.are_deterministic_algorithms_enabled()


def sizes(bins: int, channels: int) -> dict[str, int]:
    return dict(BINS=bins, CHANNELS=channels, WIDTH=triton.next_power_of_2(channels))


def locate(
    cells: Tensor,
    origins: Tensor,
    steps: Tensor,
    depths: Tensor,
    frame: Tensor,
    shape: tuple[int, int, int],
    split: int,
) -> None:
    locate_block[(triton.cdiv(cells.numel(), BLOCK),)](
        cells, origins, steps, depths, frame, cells.numel(), *shape,
        RAYS=steps.shape[1], BINS=len(depths), SPLIT=split, BLOCK=BLOCK,
        enable_fp_fusion=False,  # so that a point on a cell's edge falls as it does on the CPU
    )  # fmt: skip


def sort(cells: Tensor, num_cells: int) -> tuple[Tensor, Tensor]:
    ordered, points = cells.clamp(-1, num_cells).remainder_(num_cells + 1).sort(stable=True)
    edges = torch.arange(num_cells + 1, dtype=torch.int32, device=cells.device)
    return points.int(), torch.searchsorted(ordered, edges, out_int32=True)


def forward(depth: Tensor, context: Tensor, points: Tensor, starts: Tensor) -> Tensor:
    out = context.new_empty(len(starts) - 1, context.shape[1])
    _POOL[_may_tune(out)][lambda tile: (triton.cdiv(len(out), tile["CELLS"]),)](
        depth,
        context,
        points,
        starts,
        out,
        len(out),
        len(depth),
        **sizes(depth.shape[1], context.shape[1]),
    )
    return out


def backward(grad: Tensor, depth: Tensor, context: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
    grads = torch.empty_like(depth), torch.empty_like(context)
    _DIFFERENTIATE[_may_tune(grad)][(len(depth),)](
        grad,
        depth,
        context,
        cells,
        *grads,
        len(grad),
        len(depth),
        **sizes(depth.shape[1], context.shape[1]),
    )
    return grads
