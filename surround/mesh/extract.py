"""Meshes from distance fields, voxels and boxes."""

import math
from collections.abc import Callable, Iterable

import numpy as np
from scipy.spatial import ConvexHull

from surround.classes import FREE
from surround.errors import InputError
from surround.geometry import Boxes, VoxelGrid
from surround.geometry.boxes import CORNER_SIGNS
from surround.memory import require_memory
from surround.mesh.band import slabs
from surround.mesh.cubes import march
from surround.mesh.mesh import Mesh

PointFunction = Callable[[np.ndarray], np.ndarray]

BYTES_PER_COLUMN = 1000
"""To extract and save a street's mesh, for each square of the lattice that it stands on."""


def require_resolution(area: float, resolution: float) -> None:
    """Refuse a mesh of so many square metres of street if it would not fit in memory."""
    if not resolution > 0:
        raise InputError(f"a resolution must be positive, not {resolution}")
    estimate = BYTES_PER_COLUMN * area / resolution / resolution
    require_memory(estimate, f"a mesh at {resolution:g} m", "choose a coarser resolution")


def mesh_from_sdf(
    sdf: PointFunction, labels: PointFunction, grid: VoxelGrid, resolution: float | None = None
) -> Mesh:
    """Marching cubes on `sdf`, negative inside, at the grid's voxel centres or at a `resolution`.

    Finer than the voxels, the field is evaluated only near its surface.
    """
    extent, shape = np.subtract(grid.upper, grid.lower), np.array(grid.shape)
    if resolution is not None:
        require_resolution(grid.area, resolution)
        shape = np.rint(extent / resolution).astype(int).clip(min=1)
    step, halvings = extent / shape, round(math.log2((shape / grid.shape).min()))

    def sample(indices: np.ndarray) -> np.ndarray:
        return sdf(grid.lower + (indices + 0.5) * step) / step.max()

    indices, faces = zero_level(slabs(sample, shape, 2 ** max(halvings, 0)))
    vertices = grid.lower + (indices + 0.5) * step
    return Mesh(vertices, faces, labels(vertices))


def mesh_from_distances(distances: np.ndarray, labels: PointFunction, grid: VoxelGrid) -> Mesh:
    """Marching cubes on a field that is known at every voxel's centre."""
    indices, faces = march(distances)
    vertices = grid.to_metres(indices + 0.5)
    return Mesh(vertices, faces, labels(vertices))


def mesh_from_voxels(semantics: np.ndarray, grid: VoxelGrid) -> Mesh:
    """The closed surface that runs halfway between occupied and free voxels' centres."""
    padded = np.pad(np.minimum(semantics, FREE), 1, constant_values=FREE)
    indices, faces = march(np.where(padded < FREE, np.float32(-1), np.float32(1)))
    sides = (padded[tuple(nearest(indices).astype(int).T)] for nearest in (np.floor, np.ceil))
    return Mesh(grid.to_metres(indices - 0.5), faces, np.minimum(*sides))


def mesh_from_boxes(boxes: Boxes) -> Mesh:
    """Twelve faces for each box, in order."""
    hull = ConvexHull(CORNER_SIGNS)
    a, b, c = CORNER_SIGNS[hull.simplices].swapaxes(0, 1)
    is_outward = np.vecdot(np.cross(b - a, c - a), hull.equations[:, :3]) > 0
    cube = np.where(is_outward[:, None], hull.simplices, hull.simplices[:, ::-1])
    faces = (cube + 8 * np.arange(len(boxes))[:, None, None]).reshape(-1, 3)
    return Mesh(boxes.corners().reshape(-1, 3), faces, np.repeat(boxes.label, 8).astype(np.uint8))


def zero_level(blocks: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """`march` on blocks of one lattice that share their sides, each after its corner's index."""
    vertices, faces, on_side = [np.zeros((0, 3))], [np.zeros((0, 3), int)], [np.zeros(0, bool)]
    count = 0
    for corner, values in blocks:
        indices, own = march(values)
        vertices.append(indices + corner)
        faces.append(own + count)
        on_side.append(((indices == 0) | (indices == np.subtract(values.shape, 1))).any(axis=1))
        count += len(indices)
    points, shared = np.concatenate(vertices), np.flatnonzero(np.concatenate(on_side))
    edges = (np.floor(points[shared]) + np.ceil(points[shared])).astype(np.int64)
    _, first, twin = np.unique(edges, axis=0, return_index=True, return_inverse=True)
    same = np.arange(count)
    same[shared] = shared[first[twin]]
    is_kept = same == np.arange(count)
    return points[is_kept], (np.cumsum(is_kept) - 1)[same][np.concatenate(faces)]
