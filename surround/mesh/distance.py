"""Exact distances from points to triangles."""

import math

import numba
import numpy as np
from scipy.spatial import KDTree

from surround.errors import InputError

BUNCH = 32
"""Triangles that share a bounding box."""

Vector = tuple[float, float, float]


def distances(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """From [P, 3] points to the nearest of [F, 3, 3] triangles; infinite if there are none."""
    if (points := np.asarray(points)).shape[1:] != (3,):
        raise InputError(f"points must have shape [P, 3], not {points.shape}")
    if not len(triangles):
        return np.full(len(points), np.inf)
    order = KDTree(triangles.mean(axis=1), leafsize=BUNCH).indices
    bunches = triangles[np.pad(order, (0, -len(order) % BUNCH), "edge")].reshape(-1, BUNCH, 3, 3)
    corners = bunches.reshape(len(bunches), -1, 3)
    arrays = points, bunches, corners.min(axis=1), corners.max(axis=1)
    return _nearest(*(np.ascontiguousarray(array, np.float64) for array in arrays))


@numba.njit(cache=True)
def _nearest(
    points: np.ndarray, bunches: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Each search starts at the last point's nearest triangle, which is usually near."""
    result, last = np.empty(len(points)), bunches[0, 0]
    for i in range(len(points)):
        point = _vector(points[i])
        least = _squared_to_triangle(point, last)
        for bunch in range(len(bunches)):
            gap = 0.0
            for axis in range(3):
                along = points[i, axis]
                gap += max(lower[bunch, axis] - along, along - upper[bunch, axis], 0.0) ** 2
            if gap >= least:
                continue
            for j in range(BUNCH):
                squared = _squared_to_triangle(point, bunches[bunch, j])
                if squared < least:
                    least, last = squared, bunches[bunch, j]
        result[i] = math.sqrt(least)
    return result


@numba.njit(cache=True)
def _squared_to_triangle(point: Vector, triangle: np.ndarray) -> float:
    a, b, c = _vector(triangle[0]), _vector(triangle[1]), _vector(triangle[2])
    normal = _cross(_minus(b, a), _minus(c, a))
    is_over, least = _dot(normal, normal) > 0, math.inf
    for start, end in ((a, b), (b, c), (c, a)):
        edge, offset = _minus(end, start), _minus(point, start)
        is_over &= _dot(_cross(edge, offset), normal) >= 0
        share = min(max(_dot(offset, edge) / max(_dot(edge, edge), 1e-300), 0.0), 1.0)
        rest = _minus(offset, (share * edge[0], share * edge[1], share * edge[2]))
        least = min(least, _dot(rest, rest))
    return _dot(_minus(point, a), normal) ** 2 / _dot(normal, normal) if is_over else least


@numba.njit
def _vector(row: np.ndarray) -> Vector:
    return row[0], row[1], row[2]


@numba.njit
def _minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@numba.njit
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@numba.njit
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
