"""Lift-splat: image features along their rays, pooled into bird's-eye cells."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from surround.engine.parts import PARTS
from surround.engine.settings import PositiveInt
from surround.errors import InputError
from surround.geometry import VoxelGrid
from surround.geometry.pose import like
from surround.perception.depth_net import DepthBins
from surround.perception.views import Views
from surround_ops.voxel_pool import PoolingPlan, frustum_cells, plan_pooling, voxel_pool


@PARTS.register_module()
class LiftSplat(nn.Module):
    """Pools into `self.grid`, the bird's-eye grid that it derives from the output grid.

    Args:
        stride: a bird's-eye cell is this many voxels wide.
        margin: metres added on every side, so that boxes can be found beyond the voxels.
        height_cells: layers to pool into. They are stacked along the channels.
        split: so are this many parts of a cell along x and y, which keeps positions within it.
        by_distance: weigh features by their depth, as far things fill fewer pixels.
        truncate, corners_at: for weights from other stacks. They count points up to a cell below
            the grid into its first cells, and spread their rays as `Views.rays` describes.
    """

    depths: Tensor

    def __init__(
        self,
        grid: VoxelGrid,
        bins: DepthBins,
        stride: PositiveInt = 1,
        margin: float = 0.0,
        height_cells: PositiveInt = 1,
        split: Literal[1, 2, 4] = 1,
        by_distance: bool = False,
        truncate: bool = False,
        corners_at: float | None = None,
    ) -> None:
        super().__init__()
        if margin < 0:
            raise InputError(f"margin cannot be negative, as {margin} is")
        if truncate and split > 1:
            raise InputError("truncate needs split=1")
        self.truncate, self.corners_at = truncate, corners_at
        (x, y, z), (size_x, size_y, size_z) = grid.lower, grid.voxel_size
        size_x, size_y = stride * size_x, stride * size_y
        extra_x, extra_y = (math.ceil(margin / size - 1e-6) for size in (size_x, size_y))
        cells_x, cells_y = (math.ceil(count / stride) for count in grid.shape[:2])
        self.grid = VoxelGrid(
            (x - extra_x * size_x, y - extra_y * size_y, z),
            (size_x, size_y, size_z * grid.shape[2] / height_cells),
            (cells_x + 2 * extra_x, cells_y + 2 * extra_y, height_cells),
        )
        if max(self.grid.shape[:2]) <= 8:  # the branches shrink it eightfold
            raise InputError(
                f"a grid of {self.grid.shape[:2]} cells is too small: it needs 9 a side"
            )
        self.split, self.layers, self.by_distance = split, split**2 * height_cells, by_distance
        self.register_buffer("depths", bins.centers(), persistent=False)

    def forward(self, depth: Tensor, context: Tensor, plan: PoolingPlan) -> Tensor:
        """[M, bins, h, w] chances and [M, C, h, w] features to [B, layers * C, X, Y]."""
        if self.by_distance:
            depth = depth * (self.depths / 10)[:, None, None]
        depth, context = (x.permute(0, 2, 3, 1).flatten(0, 2) for x in (depth, context))
        pooled = voxel_pool(depth, context, plan)
        channels = self.layers * context.shape[1]
        return pooled.view(-1, *self.grid.shape[:2], channels).permute(0, 3, 1, 2)

    def plan(self, views: Views, rows: int, columns: int) -> PoolingPlan:
        """Built afresh for every batch, since each camera is exposed at a pose of its own."""
        cells = (_truncated if self.truncate else frustum_cells)(
            *self.frustums(views, rows, columns)
        )
        return plan_pooling(cells, len(views.world_from_key) * self.cells_per_frame)

    def points_in_grid(self, plan: PoolingPlan) -> Tensor:
        """[B], for `require_sight`."""
        return plan.starts[:: self.cells_per_frame].diff()

    @property
    def cells_per_frame(self) -> int:
        return self.grid.size * self.split**2

    def frustums(self, views: Views, rows: int, columns: int) -> tuple:
        """The arguments of `frustum_cells`."""
        origins = self.grid.to_voxels(views.key_from_cam[:, :3, 3])
        steps = views.rays(rows, columns, self.corners_at) / like(self.grid.voxel_size, origins)
        return origins, steps, self.depths, views.frame, list(self.grid.shape), self.split


def _truncated(
    origins: Tensor, steps: Tensor, depths: Tensor, frame: Tensor, shape: list[int], split: int
) -> Tensor:
    """Finds the cells of a grid that starts one sooner along each axis, and folds those in."""
    rest = wider = frustum_cells(origins + 1, steps, depths, frame, [n + 1 for n in shape], split)
    cells, stride = torch.zeros_like(wider), 1
    for count in reversed(shape):
        cells = cells + stride * (rest % (count + 1) - 1).clamp(min=0)
        rest, stride = rest // (count + 1), stride * count
    return (cells + stride * rest).where(wider >= 0, -1)


def require_sight(points_in_grid: Tensor | None) -> None:
    """Apart from the model's own work, because it waits for the device."""
    if points_in_grid is not None and 0 in points_in_grid.tolist():
        raise InputError(
            "no camera sees into the grid. Check that the calibration is in metres, and that "
            "`grid` lies within the depth bins"
        )
