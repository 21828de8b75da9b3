"""Ray stepping in Numba."""

import math

import numba
import numpy as np
from torch import Tensor

from surround_ops.host import torch_threads

CHUNK = 1024
CROSSED, SOLID = 1, 2

Axis = tuple[int, int, float, float]
"""Along one axis: a ray's voxel, its step, and the times to the next face and between two."""
Walker = tuple[int, float, Axis, Axis, Axis]
"""A ray's flat voxel, the time at which it entered that, and its three axes."""


def first_hits(
    solid: Tensor, origins: Tensor, directions: Tensor, truncate: bool, *hits: Tensor
) -> None:
    """Each grid is a bit of one byte, so that a single walk serves them all."""
    bits = sum(grid.numpy().view(np.uint8) * np.uint8(1 << i) for i, grid in enumerate(solid))
    rays, outputs = (origins.numpy(), directions.numpy()), tuple(x.numpy() for x in hits)
    with torch_threads():
        _cast_chunks(bits, *rays, truncate, outputs)


@numba.njit(parallel=True, cache=True)
def _cast_chunks(
    bits: np.ndarray, origins: np.ndarray, directions: np.ndarray, truncate: bool, hits: tuple
) -> None:
    for chunk in numba.prange((len(origins) + CHUNK - 1) // CHUNK):
        _cast(bits, origins, directions, truncate, hits, np.int64(chunk) * CHUNK)


@numba.njit(cache=True, error_model="numpy")
def _cast(
    bits: np.ndarray,
    origins: np.ndarray,
    directions: np.ndarray,
    truncate: bool,
    hits: tuple,
    first: int,
) -> None:
    voxels, enters, leaves = hits
    cells, shape, grids = bits.reshape(-1), bits.shape, len(voxels)
    for ray in range(first, min(first + CHUNK, len(origins))):
        walker, is_on = _start(shape, origins, directions, ray, truncate, math.inf)
        pending = (1 << grids) - 1 if is_on else 0
        while pending:
            walker, has_left = _walk(walker, cells, shape, pending, False)
            voxel, time, x, y, z = walker
            stopped = pending if has_left else pending & cells[voxel]
            for grid in range(grids):
                if stopped >> grid & 1:
                    voxels[grid, ray], enters[grid, ray] = voxel, time
                    leaves[grid, ray] = min(x[2], y[2], z[2])
            pending ^= stopped


@numba.njit(cache=True, nogil=True)
def mark_crossed(crossed: np.ndarray, starts: np.ndarray, directions: np.ndarray) -> None:
    """Single-threaded, so that forked loader workers can call it."""
    cells = crossed.reshape(-1)
    for ray in range(len(starts)):
        walker, is_on = _start(crossed.shape, starts, directions, ray, False, 1.0)
        if is_on:
            _walk(walker, cells, crossed.shape, SOLID, True)


@numba.njit(inline="always")
def _start(
    shape: tuple[int, ...],
    origins: np.ndarray,
    directions: np.ndarray,
    ray: int,
    truncate: bool,
    limit: float,
) -> tuple[Walker, bool]:
    """A ray in its first voxel of the grid, and whether it gets there before the time `limit`."""
    x = _axis(origins[ray, 0], directions[ray, 0], truncate)
    y = _axis(origins[ray, 1], directions[ray, 1], truncate)
    z = _axis(origins[ray, 2], directions[ray, 2], truncate)
    time = max(_arrival(x, shape[0]), _arrival(y, shape[1]), _arrival(z, shape[2]))
    if time < limit:
        x, y, z = _advanced(x, time), _advanced(y, time), _advanced(z, time)
    is_off = _is_off(x[0], shape[0]) or _is_off(y[0], shape[1]) or _is_off(z[0], shape[2])
    return ((x[0] * shape[1] + y[0]) * shape[2] + z[0], max(time, 0.0), x, y, z), not is_off


@numba.njit(inline="always")
def _walk(
    walker: Walker, cells: np.ndarray, shape: tuple[int, ...], wanted: int, mark: bool
) -> tuple[Walker, bool]:
    """Step to the first voxel with a `wanted` bit. To `mark` each on the way, stop at t = 1.

    Also says whether the ray ran out of grid first.
    """
    voxel, time, (x, step_x, next_x, gap_x), (y, step_y, next_y, gap_y), along_z = walker
    (z, step_z, next_z, gap_z), (size_x, size_y, size_z) = along_z, shape
    has_left = True
    while True:
        if mark:
            cells[np.uint64(voxel)] |= CROSSED
        if cells[np.uint64(voxel)] & wanted or (mark and min(next_x, next_y, next_z) >= 1):
            has_left = False
            break
        if next_z <= next_x and next_z <= next_y:
            if step_z == 0 or _is_off(z := z + step_z, size_z):
                break
            voxel, time, next_z = voxel + step_z, next_z, next_z + gap_z
        elif next_y <= next_x:
            if _is_off(y := y + step_y, size_y):
                break
            voxel, time, next_y = voxel + step_y * size_z, next_y, next_y + gap_y
        else:
            if _is_off(x := x + step_x, size_x):
                break
            voxel, time, next_x = voxel + step_x * size_y * size_z, next_x, next_x + gap_x
    along_x, along_y = (x, step_x, next_x, gap_x), (y, step_y, next_y, gap_y)
    return (voxel, time, along_x, along_y, (z, step_z, next_z, gap_z)), has_left


@numba.njit(inline="always")
def _axis(origin: float, direction: float, truncate: bool) -> Axis:
    voxel = int(origin) if truncate else math.floor(origin)
    if direction == 0:
        return voxel, 0, math.inf, math.inf
    if direction > 0:
        return voxel, 1, (voxel + 1 - origin) / direction, 1 / direction
    return voxel, -1, (voxel - origin) / direction, -1 / direction


@numba.njit(inline="always")
def _arrival(axis: Axis, size: int) -> float:
    """When the ray comes within the grid along this axis: minus infinity if it starts there."""
    voxel, step, crossing, gap = axis
    if not _is_off(voxel, size):
        return -math.inf
    if step == 0 or (voxel < 0) != (step > 0):
        return math.inf
    while _is_off(voxel + step, size):
        voxel, crossing = voxel + step, crossing + gap
    return crossing


@numba.njit(inline="always")
def _advanced(axis: Axis, time: float) -> Axis:
    voxel, step, crossing, gap = axis
    while crossing <= time:
        voxel, crossing = voxel + step, crossing + gap
    return voxel, step, crossing, gap


@numba.njit(inline="always")
def _is_off(voxel: int, size: int) -> bool:
    return bool(np.uint64(voxel) >= np.uint64(size))  # a negative index wraps to a huge one
