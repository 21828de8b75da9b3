"""Trilinear lookup in Numba."""

import numba
import numpy as np
from torch import Tensor

from surround_ops.host import as_array, torch_threads


def gather(volume: Tensor, batch: Tensor, coordinates: Tensor, sampled: Tensor) -> None:
    """Adds the volume's corners into `sampled`."""
    if len(batch) and not 0 <= batch.min() <= batch.max() < len(volume):
        raise IndexError("a point reads a volume that is not in the batch")
    with torch_threads():
        _gather(*map(as_array, (volume, batch, coordinates, sampled)))


def spread(volume: Tensor, batch: Tensor, coordinates: Tensor, sampled: Tensor) -> None:
    """Adds `sampled` into the volume's corners."""
    _spread(*map(as_array, (volume, batch, coordinates, sampled)))


@numba.njit(cache=True, parallel=True, fastmath={"contract"})
def _gather(
    volume: np.ndarray, batch: np.ndarray, coordinates: np.ndarray, sampled: np.ndarray
) -> None:
    table = volume.reshape(-1, volume.shape[4])
    for point in numba.prange(len(batch)):
        _transfer(table, volume.shape, batch, coordinates, sampled, point, False)


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _spread(
    volume: np.ndarray, batch: np.ndarray, coordinates: np.ndarray, sampled: np.ndarray
) -> None:
    table = volume.reshape(-1, volume.shape[4])
    for point in range(len(batch)):
        _transfer(table, volume.shape, batch, coordinates, sampled, point, True)


@numba.njit(inline="always")
def _transfer(
    table: np.ndarray,
    shape: tuple[int, ...],
    batch: np.ndarray,
    coordinates: np.ndarray,
    sampled: np.ndarray,
    point: int,
    backward: bool,
) -> None:
    _, size_x, size_y, size_z, channels = shape
    for i in range(2):
        x, share_x = _corner(coordinates[point, 0], i, size_x)
        for j in range(2):
            y, share_y = _corner(coordinates[point, 1], j, size_y)
            for k in range(min(size_z, 2)):  # a flat map has half as many corners
                z, share_z = _corner(coordinates[point, 2], k, size_z)
                share_z, slope_z = (share_z, 2.0 * k - 1) if size_z > 1 else (1.0, 0.0)
                row = np.uint64(((batch[point] * size_x + x) * size_y + y) * size_z + z)
                for term in range(len(sampled)):
                    weight = table.dtype.type(
                        (2.0 * i - 1 if term == 1 else share_x)
                        * (2.0 * j - 1 if term == 2 else share_y)
                        * (slope_z if term == 3 else share_z)
                    )
                    if backward:
                        for c in range(channels):
                            table[row, c] += weight * sampled[term, point, c]
                    else:
                        for c in range(channels):
                            sampled[term, point, c] += weight * table[row, c]


@numba.njit(inline="always")
def _corner(coordinate: float, side: int, size: int) -> tuple[int, float]:
    """The index of the centre below (0) or above (1), and its share."""
    below = np.floor(coordinate - 0.5)
    share = coordinate - 0.5 - below
    return min(max(int(below) + side, 0), size - 1), share if side else 1 - share
