"""Voxel pooling: `out[cell] = sum of depth[pixel, bin] * context[pixel]` over a cell's points.

The lifted [pixels, bins, channels] tensor is never built. Forward, each cell gathers its own
points; backward, each pixel gathers its own cells. Neither needs atomics, so both are
deterministic. Every shape is known beforehand, so nothing here waits for the device.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from surround_ops.backend import launch


@dataclass(frozen=True)
class PoolingPlan:
    """Where each frustum point goes. It depends on geometry alone, so it can be reused.

    Attributes:
        cells: [pixels, bins] the cell of each point. Any outside `range(num_cells)` is dropped.
        points: [pixels * bins] flat point indices, sorted by cell, with the dropped ones last.
        starts: [num_cells + 1] where each cell's points begin. All three are int32.
    """

    cells: Tensor
    points: Tensor
    starts: Tensor


@torch.library.custom_op("surround::frustum_cells", mutates_args=())
def frustum_cells(
    origins: Tensor, steps: Tensor, depths: Tensor, frame: Tensor, shape: list[int], split: int
) -> Tensor:
    """[M * rays, bins] int32: where `origins + depth * steps` lies in [B, X, Y, Z, split, split].

    It is -1 outside the grid. Each of M cameras has an origin [3] and steps [rays, 3], in cells
    of a grid of `shape`, and a `frame` of the batch. `split` divides each cell along x and y.
    """
    cells = _blank_cells(origins, steps, depths)
    floats = (tensor.float().contiguous() for tensor in (origins, steps, depths))
    launch(__name__, "locate", cells, *floats, frame.long().contiguous(), tuple(shape), split)
    return cells


def plan_pooling(cells: Tensor, num_cells: int) -> PoolingPlan:
    """Plan for [pixels, bins] integer cells. Those outside `range(num_cells)` are dropped."""
    if max(cells.numel(), num_cells + 1) >= 2**31:
        raise ValueError(f"{cells.numel()} points in {num_cells} cells overflow 32-bit indices")
    if cells.dtype != torch.int32:
        cells = cells.clamp(-1, num_cells).int()
    cells = cells.contiguous()
    return PoolingPlan(cells, *_sort(cells, num_cells))


def voxel_pool(depth: Tensor, context: Tensor, plan: PoolingPlan) -> Tensor:
    """Pool [pixels, bins] weights and [pixels, channels] features to [num_cells, channels].

    The result has `context`'s type. Half precision is summed in float32.
    """
    if depth.shape != plan.cells.shape or context.ndim != 2 or len(context) != len(depth):
        raise ValueError(
            f"depth {tuple(depth.shape)} and context {tuple(context.shape)} do not fit a plan "
            f"for {tuple(plan.cells.shape)} points"
        )
    return _pool(depth.contiguous(), context.contiguous(), plan.cells, plan.points, plan.starts)


@torch.library.custom_op("surround::sort_by_cell", mutates_args=())
def _sort(cells: Tensor, num_cells: int) -> tuple[Tensor, Tensor]:
    return launch(__name__, "sort", cells.flatten(), num_cells)


@torch.library.custom_op("surround::voxel_pool", mutates_args=())
def _pool(depth: Tensor, context: Tensor, cells: Tensor, points: Tensor, starts: Tensor) -> Tensor:
    return launch(__name__, "forward", depth, context, points, starts)


@torch.library.custom_op("surround::voxel_pool_backward", mutates_args=())
def _pool_backward(
    grad: Tensor, depth: Tensor, context: Tensor, cells: Tensor
) -> tuple[Tensor, Tensor]:
    return launch(__name__, "backward", grad, depth, context, cells)


def _blank_cells(origins: Tensor, steps: Tensor, depths: Tensor, *_: Any) -> Tensor:
    return steps.new_empty(steps.shape[0] * steps.shape[1], depths.shape[0], dtype=torch.int32)


@_sort.register_fake
def _(cells: Tensor, num_cells: int) -> tuple[Tensor, Tensor]:
    return cells.new_empty(cells.numel()), cells.new_empty(num_cells + 1)


@_pool.register_fake
def _(depth: Tensor, context: Tensor, cells: Tensor, points: Tensor, starts: Tensor) -> Tensor:
    return context.new_empty(starts.shape[0] - 1, context.shape[1])


@_pool_backward.register_fake
def _(grad: Tensor, depth: Tensor, context: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
    return torch.empty_like(depth), torch.empty_like(context)


def _save_inputs(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_pool_backward(grad.contiguous(), *ctx.saved_tensors), None, None, None


frustum_cells.register_fake(_blank_cells)
_pool.register_autograd(_differentiate, setup_context=_save_inputs)
