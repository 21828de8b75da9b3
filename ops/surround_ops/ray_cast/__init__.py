"""Exact stepping of rays through a voxel grid, in double precision.

Coordinates are in voxels, in [x, y, z] order. A ray is `origin + t * direction`. Where it meets an
edge exactly, it steps along z first, then y, then x.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from surround_ops.backend import launch
from surround_ops.ray_cast import cpu


class Hits(NamedTuple):
    """Where each ray stopped: in its first solid voxel, or else in the last one on the grid.

    Attributes:
        voxel: the flat index; -1 for a ray that misses the grid.
        enters, leaves: the ray's `t` on that voxel's faces.
    """

    voxel: Tensor
    enters: Tensor
    leaves: Tensor


def first_hits(solid: Tensor, origins: Tensor, directions: Tensor, truncate: bool = False) -> Hits:
    """Cast [R, 3] rays into a boolean grid, on its device. The origin's own voxel counts.

    `solid` is [X, Y, Z], or a stack of up to eight such grids, which gives [grids, R] results.
    `truncate` finds the origin's voxel by rounding toward zero, as RayIoU's caster does.
    """
    origins, directions = _rays(origins.to(solid.device), directions.to(solid.device))
    grids = solid.bool().reshape(-1, *solid.shape[-3:]).contiguous()
    if not 1 <= len(grids) <= 8:
        raise ValueError(f"rays are cast into 1 to 8 grids at once, not {len(grids)}")
    times = origins.new_zeros(2, len(grids), len(origins))
    hits = Hits(torch.full_like(times[0], -1, dtype=torch.long), *times)
    if len(origins):
        launch(__name__, "first_hits", grids, origins, directions, truncate, *hits)
    return Hits(*(values.view(*solid.shape[:-3], len(origins)) for values in hits))


def crossed_voxels(
    starts: Tensor, ends: Tensor, shape: tuple[int, int, int], solid: Tensor | None = None
) -> Tensor:
    """The boolean grid of voxels that any of the [R, 3] segments passes through, on the CPU.

    A segment goes no further than its first `solid` voxel, which counts.
    """
    starts, directions = _rays(starts, ends - starts)
    flags = torch.zeros(shape, dtype=torch.uint8)
    if solid is not None:
        flags += cpu.SOLID * solid.bool().to(torch.uint8)
    cpu.mark_crossed(flags.numpy(), starts.numpy(), directions.numpy())
    return (flags & cpu.CROSSED).bool()


def _rays(origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
    if not (origins.sum() + directions.sum()).isfinite():
        raise ValueError("rays must be finite")
    origins, directions = torch.broadcast_tensors(origins.double(), directions.double())
    return origins.contiguous(), directions.contiguous()
