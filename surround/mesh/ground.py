"""The ground of a voxel grid as a smooth sheet. The voxels' own tops are up to a voxel too high."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from surround.classes import FREE, GROUND_LABELS
from surround.geometry import VoxelGrid
from surround.mesh.mesh import Mesh

VOXEL_BLUR, POINT_BLUR = 3.0, 0.8
"""In columns: heights from voxels come in steps, and those from points only lack some."""


@dataclass(frozen=True, eq=False)
class Ground:
    """For each column [X, Y]: `height` in metres, `label`, and metres `apart` from known ground.

    Attributes:
        rest: the grid's semantics without this ground. A bridge over it stays there.
    """

    grid: VoxelGrid
    height: np.ndarray
    label: np.ndarray
    apart: np.ndarray
    rest: np.ndarray

    @classmethod
    def of(
        cls, semantics: np.ndarray, grid: VoxelGrid, points: np.ndarray | None = None
    ) -> Ground | None:
        """[P, 3] `points` on the ground make it exact. None if the grid has no ground."""
        is_ground, layers = np.isin(semantics, GROUND_LABELS), np.arange(grid.shape[2])
        if not (is_known := is_ground.any(axis=2)).any():
            return None
        # A model may fill all that is below the ground, so take the top of the lowest run.
        ends = np.pad(is_ground[..., :-1] & ~is_ground[..., 1:], ((0, 0), (0, 0), (0, 1)))
        top = np.where(ends.any(axis=2), ends.argmax(axis=2), layers[-1])
        apart, nearest = ndimage.distance_transform_edt(
            ~is_known, grid.voxel_size[:2], return_indices=True
        )
        height = grid.lower[2] + (top[*nearest] + 0.5) * grid.voxel_size[2]
        height = ndimage.gaussian_filter(height, VOXEL_BLUR, mode="nearest")
        if points is not None:
            height = _refined(height, points[grid.contains(points)], grid)
        label = np.take_along_axis(semantics, top[..., None], 2)[*nearest, 0]
        rest = np.where(is_ground & (layers <= top[..., None]), FREE, np.minimum(semantics, FREE))
        return cls(grid, height, label, apart, rest.astype(np.uint8))

    def mesh(self) -> Mesh:
        """Over the whole grid, with a vertex for each column."""
        vertices = self.grid.columns()
        vertices[..., 2] = self.height
        ids = np.arange(self.height.size).reshape(self.height.shape)
        a, b, c, d = ids[:-1, :-1], ids[1:, :-1], ids[1:, 1:], ids[:-1, 1:]
        faces = np.stack([a, b, d, c, d, b], axis=-1).reshape(-1, 3)
        return Mesh(vertices.reshape(-1, 3), faces, self.label.ravel())


def _refined(height: np.ndarray, points: np.ndarray, grid: VoxelGrid) -> np.ndarray:
    x, y, _ = grid.index(points).T
    error, sums = points[:, 2] - height[x, y], np.zeros((2, *height.shape))
    is_near = np.abs(error) < 1.5 * grid.voxel_size[2]
    np.add.at(sums[0], (x, y), error * is_near)
    np.add.at(sums[1], (x, y), is_near)
    near, wide = (ndimage.gaussian_filter(sums, b, axes=(1, 2)) for b in (POINT_BLUR, VOXEL_BLUR))
    total, count = near + 0.02 * wide
    return height + total / (count + 1e-4)
