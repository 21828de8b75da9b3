"""The voxels that a mesh passes through."""

import numba
import numpy as np

from surround.classes import FREE
from surround.geometry import VoxelGrid
from surround.mesh.mesh import Mesh


def voxelize_mesh(mesh: Mesh, grid: VoxelGrid) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's class [X, Y, Z], and for the occupied ones in order, a point [N, 3] on the mesh.

    A voxel is occupied if any face touches it, so solids are hollow, as they are in Occ3D. Where
    several do, the last one names it. The point is the nearest to its centre on that face's plane.
    """
    corners, face = grid.to_voxels(mesh.vertices), np.full(grid.shape, -1, np.int32)
    _mark(corners, np.ascontiguousarray(mesh.faces, np.int64), face)
    occupied = np.flatnonzero(face >= 0)
    faces = mesh.faces[face.flat[occupied]]
    semantics = np.full(grid.shape, FREE, np.uint8)
    semantics.flat[occupied] = mesh.labels[faces[:, 0]]
    a, b, c = (corners.take(vertex, axis=0) for vertex in faces.T)
    centers = np.stack(np.unravel_index(occupied, grid.shape), 1) + 0.5
    normal = np.cross(b - a, c - a)
    above = np.vecdot(centers - a, normal) / np.vecdot(normal, normal)
    return semantics, grid.to_metres(centers - above[:, None] * normal)


@numba.njit(cache=True)
def _mark(corners: np.ndarray, faces: np.ndarray, marked: np.ndarray) -> None:
    """The separating-axis test: the plane, and each edge as seen along each axis of the grid."""
    first, last = np.empty(3, np.int64), np.empty(3, np.int64)
    triangle, axes, reach = np.empty((3, 3)), np.zeros((10, 3)), np.empty((10, 2))
    for face in range(len(faces)):
        is_on_grid = True
        for i in range(3):
            a = corners[faces[face, 0], i]
            b = corners[faces[face, 1], i]
            c = corners[faces[face, 2], i]
            triangle[0, i], triangle[1, i], triangle[2, i] = a, b, c
            first[i] = max(int(np.floor(min(a, b, c))), 0)
            last[i] = min(int(np.floor(max(a, b, c))), marked.shape[i] - 1)
            is_on_grid &= first[i] <= last[i]
        if not is_on_grid or not _find_axes(triangle, axes, reach):
            continue
        for x in range(first[0], last[0] + 1):
            for y in range(first[1], last[1] + 1):
                for z in range(first[2], last[2] + 1):
                    for k in range(10):
                        along = axes[k, 0] * x + axes[k, 1] * y + axes[k, 2] * z
                        if not reach[k, 0] <= along <= reach[k, 1]:
                            break
                    else:
                        marked[x, y, z] = face


@numba.njit(cache=True)
def _find_axes(triangle: np.ndarray, axes: np.ndarray, reach: np.ndarray) -> bool:
    """Fills in each axis, and where along it a voxel's index must lie. False if it has no area."""
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        for edge in range(3):
            axes[1 + 3 * i + edge, j] = triangle[edge, k] - triangle[edge - 1, k]
            axes[1 + 3 * i + edge, k] = triangle[edge - 1, j] - triangle[edge, j]
        one, other = 1 + 3 * i, 2 + 3 * i
        axes[0, i] = axes[one, j] * axes[other, k] - axes[one, k] * axes[other, j]
    for k in range(10):
        x, y, z = axes[k, 0], axes[k, 1], axes[k, 2]
        a = x * triangle[0, 0] + y * triangle[0, 1] + z * triangle[0, 2]
        b = x * triangle[1, 0] + y * triangle[1, 1] + z * triangle[1, 2]
        c = x * triangle[2, 0] + y * triangle[2, 1] + z * triangle[2, 2]
        reach[k, 0] = min(a, b, c) - max(x, 0) - max(y, 0) - max(z, 0)
        reach[k, 1] = max(a, b, c) - min(x, 0) - min(y, 0) - min(z, 0)
    return axes[0, 0] ** 2 + axes[0, 1] ** 2 + axes[0, 2] ** 2 > 1e-18
