"""Voxel pooling as it reads on paper: lift every point, then add it to its cell."""

import torch
from torch import Tensor


def frustum_cells_reference(
    origins: Tensor, steps: Tensor, depths: Tensor, frame: Tensor, shape: list[int], split: int
) -> Tensor:
    points = origins[:, None, None] + steps[:, :, None] * depths[:, None]
    sizes = torch.stack([points.new_full((), size) for size in shape])
    inside = ((points >= 0) & (points < sizes)).all(-1)
    x, y, z = points.long().unbind(-1)
    part_x, part_y = ((points[..., :2] * split).long() % split).unbind(-1)
    cells = ((frame[:, None, None] * shape[0] + x) * shape[1] + y) * shape[2] + z
    return ((cells * split + part_x) * split + part_y).where(inside, -1).flatten(0, 1).int()


def voxel_pool_reference(depth: Tensor, context: Tensor, cells: Tensor, num_cells: int) -> Tensor:
    """`voxel_pool`, taking [pixels, bins] cells in place of a plan."""
    lifted = depth[:, :, None] * context[:, None, :]
    cells = cells.where((cells >= 0) & (cells < num_cells), num_cells)  # one spare row for outside
    pooled = lifted.new_zeros(num_cells + 1, context.shape[1])
    return pooled.index_add_(0, cells.flatten().long(), lifted.flatten(0, 1))[:num_cells]
