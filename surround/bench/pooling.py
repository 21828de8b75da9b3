"""Voxel pooling against lifting every point and calling `index_add`, and against BEVPoolv2."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from surround.bench.drives import blank_views
from surround.bench.floors import best_ms, floor_ms
from surround.bench.timing import Bench, Row, Size, race
from surround.errors import InputError
from surround.geometry import OCC3D_GRID
from surround.perception.depth_net import DepthBins
from surround.perception.lift import LiftSplat
from surround_ops.voxel_pool import frustum_cells, plan_pooling, voxel_pool
from surround_ops.voxel_pool.reference import frustum_cells_reference

BINS = DepthBins(1.0, 45.0, 0.5)
CHANNELS, STRIDE = 64, 16

Pool = Callable[[Tensor, Tensor], Tensor]
"""From depth [pixels, bins] and context [pixels, channels] to [cells, channels]."""
Planner = Callable[[Tensor, int], Pool]
"""From each point's cell, or -1, and the number of cells."""


def rows(bench: Bench) -> Iterator[Row]:
    rivals: dict[str, Planner] = {"index_add": _index_add}
    if "pooling" in bench.against:
        path, function = bench.against["pooling"]
        rivals = {path: partial(_like_bev_pool_v2, function)}
    for device in bench.devices:
        for size in bench.sizes:
            for dtype in (torch.float32, torch.bfloat16)[: 1 + (device == "cuda")]:
                for name, planner in rivals.items():
                    yield from _rows(size, device, dtype, name, planner, bench.repeats(9))


def _rows(
    size: Size, device: str, dtype: torch.dtype, rival: str, planner: Planner, repeats: int
) -> Iterator[Row]:
    """A six-camera rig's frustums, pooled into 200x200 cells. The rival works in float32."""
    lift, patches = LiftSplat(OCC3D_GRID, BINS).to(device), [n // STRIDE for n in size]
    frustums = lift.frustums(blank_views(size).to(torch.device(device)), *patches)
    cells, count, generator = frustum_cells(*frustums), lift.grid.size, torch.Generator()
    depth, context, grad = (
        torch.rand(shape, generator=generator).to(device)
        for shape in (cells.shape, (len(cells), CHANNELS), (count, CHANNELS))
    )
    own_context, own_grad = context.to(dtype), grad.to(dtype)
    ours, theirs = _fused(cells, count), planner(cells, count)
    if not torch.allclose(theirs(depth, context), ours(depth, context), rtol=1e-3, atol=1e-4):
        raise InputError(f"{rival} does not give the sums that we do, so there is no contest")

    def step(plan: Planner, locate: Callable[..., Tensor], context: Tensor, grad: Tensor) -> None:
        inputs = depth.detach().requires_grad_(), context.detach().requires_grad_()
        torch.autograd.grad(plan(locate(*frustums), count)(*inputs), inputs, grad)

    label = f"6x{BINS.count}x{patches[0]}x{patches[1]}, {str(dtype).removeprefix('torch.')}"
    forward, moved = partial(ours, depth, own_context), (depth, cells, own_context, own_grad)
    row = race(
        f"pooling forward, {label}",
        *(forward, f"{rival}, float32", partial(theirs, depth, context), repeats, device),
        floor_ms(device, *moved),
    )
    yield row
    if device == "cuda":
        name = f"pooling forward from a CUDA graph, {label}"
        yield replace(
            row, name=name, ours_ms=best_ms(forward, device), baseline=None, baseline_ms=None
        )
    yield race(
        f"pooling plan, forward and backward, {label}",
        partial(step, _fused, frustum_cells, own_context, own_grad),
        f"{rival}, float32",
        partial(step, planner, frustum_cells_reference, context, grad),
        *(repeats, device, floor_ms(device, *moved, *moved, *moved[:3], cells)),
    )


def _fused(cells: Tensor, count: int) -> Pool:
    return partial(voxel_pool, plan=plan_pooling(cells, count))


def _index_add(cells: Tensor, count: int) -> Pool:
    (inside,) = (cells.flatten() >= 0).nonzero(as_tuple=True)
    targets = cells.flatten()[inside].long()

    def pool(depth: Tensor, context: Tensor) -> Tensor:
        lifted = (depth[:, :, None] * context[:, None]).flatten(0, 1).index_select(0, inside)
        return lifted.new_zeros(count, context.shape[1]).index_add_(0, targets, lifted)

    return pool


def _like_bev_pool_v2(function: Callable[..., Tensor], cells: Tensor, count: int) -> Pool:
    """Gives a function with `bev_pool_v2`'s arguments its sorted indices and their intervals."""
    (inside,) = (cells.flatten() >= 0).nonzero(as_tuple=True)
    ordered, order = cells.flatten()[inside].sort()
    points, lengths = inside[order].int(), ordered.unique_consecutive(return_counts=True)[1].int()
    ranks, starts = (points, points // cells.shape[1], ordered), lengths.cumsum(0).int() - lengths

    def pool(depth: Tensor, context: Tensor) -> Tensor:
        """It indexes both as flat arrays, so the order of their axes is ours to choose."""
        inputs = depth[None, None, None], context[None, None, None]
        pooled = function(*inputs, *ranks, (1, 1, 1, count, context.shape[1]), starts, lengths)
        return pooled.view(-1, count).T

    return pool
