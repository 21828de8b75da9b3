"""Closing the gaps that beams leave between them."""

import numpy as np
from scipy import ndimage

from surround.classes import FREE, GROUND_LABELS
from surround.geometry import VoxelGrid

GROUND_GAP = 1.6
"""Metres: the widest gap in the ground that is closed."""


def close_ground(semantics: np.ndarray, sums: np.ndarray, grid: VoxelGrid) -> None:
    """Fill columns between rings of returns, at the height and of the class of those around.

    `sums` [X, Y, 2] are the ground returns' total height in voxels, and their number.
    """
    is_ground = np.isin(semantics, GROUND_LABELS)
    has_ground = is_ground.any(axis=2) & (sums[..., 1] > 0)
    if not has_ground.any():
        return
    size = grid.voxel_size[:2]
    apart, nearest = ndimage.distance_transform_edt(~has_ground, size, return_indices=True)
    is_far = np.pad(apart > GROUND_GAP / 2 + 1e-6, 1, constant_values=True)
    is_gap = ndimage.distance_transform_edt(~is_far, size)[1:-1, 1:-1] > GROUND_GAP / 2 + 1e-6
    x, y = np.nonzero(is_gap & (sums[..., 1] == 0))
    heights = has_ground * sums[..., 0] / sums[..., 1].clip(min=1)
    total, share = (
        ndimage.gaussian_filter(values, np.divide(GROUND_GAP / 4, size))[x, y]
        for values in (heights, has_ground.astype(float))
    )
    z = (total / share).astype(int).clip(max=grid.shape[2] - 1)
    donors = tuple(nearest[:, x, y])
    labels = semantics[*donors, is_ground[donors].argmax(axis=1)]
    semantics[x, y, z] = np.where(semantics[x, y, z] == FREE, labels, semantics[x, y, z])


def close_walls(semantics: np.ndarray, crossed: np.ndarray) -> None:
    """Fill each voxel that no beam crossed and that lies between two of one class."""
    found = semantics.copy()
    for axis in range(3):
        old, new, is_seen = (np.moveaxis(each, axis, 0) for each in (found, semantics, crossed))
        is_gap = (old[:-2] == old[2:]) & (old[2:] < FREE) & (old[1:-1] == FREE) & ~is_seen[1:-1]
        new[1:-1][is_gap] = old[2:][is_gap]
