"""Where beams from one sensor first meet a distance field, or voxels.

Both take unit `directions` [P, 3], and give metres [P] and whether a surface was found. A beam
that finds none gets the distance at which it leaves the grid.
"""

import numpy as np
import torch

from surround.classes import FREE
from surround.geometry import VoxelGrid
from surround.mesh.extract import PointFunction
from surround_ops.ray_cast import first_hits

MIN_STEP, MAX_STEP = 0.1, 1.0
"""Metres. A learnt field can overstate a distance, so it is trusted only this far."""
REFINEMENTS = 3
INSET = 1e-4


def trace_voxels(
    semantics: np.ndarray, grid: VoxelGrid, origin: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    solid = semantics < FREE
    start, steps = torch.tensor(grid.to_voxels(origin)), torch.tensor(directions / grid.voxel_size)
    voxel, enters, leaves = (x.numpy() for x in first_hits(torch.tensor(solid), start, steps))
    found = (voxel >= 0) & solid.take(voxel)
    return np.where(found, enters, leaves), found


def trace_sdf(
    sdf: PointFunction, grid: VoxelGrid, origin: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sphere tracing up to the first change of sign, then regula falsi."""
    start, end = _span(grid, origin, directions)

    def sample(rays: np.ndarray, depth: np.ndarray) -> np.ndarray:
        return sdf(origin + depth[:, None] * directions[rays])

    # For each beam, the (depth, distance) of its last sample outside and of its latest sample.
    outside, latest = np.ones((2, 2, len(directions)))
    outside[0] = latest[0] = start
    rays = np.flatnonzero(start < end)
    while len(rays):
        latest[1, rays] = sample(rays, latest[0, rays])
        rays = rays[(latest[1, rays] > 0) & (latest[0, rays] < end[rays])]
        outside[:, rays] = latest[:, rays]
        latest[0, rays] = np.minimum(
            latest[0, rays] + latest[1, rays].clip(MIN_STEP, MAX_STEP), end[rays]
        )

    found = latest[1] <= 0
    rays, outside, inside = np.flatnonzero(found), outside[:, found], latest[:, found]
    depth = end.clip(min=0)
    for _ in range(REFINEMENTS):
        depth[rays] = outside[0] + (inside[0] - outside[0]) * outside[1] / (outside[1] - inside[1])
        guess = np.stack([depth[rays], sample(rays, depth[rays])])
        outside = np.where(guess[1] > 0, guess, outside)
        inside = np.where(guess[1] > 0, inside, guess)
    return depth, found


def _span(
    grid: VoxelGrid, origin: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The depths between which each beam is on the grid."""
    faces = np.array([np.add(grid.lower, INSET), np.subtract(grid.upper, INSET)])[:, None]
    with np.errstate(divide="ignore"):
        depths = (faces - origin) / directions
    return depths.min(axis=0).max(axis=1).clip(min=0), depths.max(axis=0).min(axis=1)
