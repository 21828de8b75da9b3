"""Winograd's changes of basis, in Numba."""

import numba
import numpy as np
import torch
from torch import Tensor

# fmt: off
INPUT = np.array([
    [4,  0, -5,  0, 1, 0],
    [0, -4, -4,  1, 1, 0],
    [0,  4, -4, -1, 1, 0],
    [0, -2, -1,  2, 1, 0],
    [0,  2, -1, -2, 1, 0],
    [0,  4,  0, -5, 0, 1],
], np.float32)
FILTER = np.array(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], np.float32
) / 24
OUTPUT = np.array([
    [1, 1,  1, 1,  1, 0],
    [0, 1, -1, 2, -2, 0],
    [0, 1,  1, 4,  4, 0],
    [0, 1, -1, 8, -8, 1],
], np.float32)
# fmt: on


def tile_corners(shape: tuple[int, ...]) -> Tensor:
    """[tiles, 3]: the image, top row and left column of each 4x4 tile of [N, H, W, C]."""
    rows, columns = (torch.arange(0, size, 4) for size in shape[1:3])
    return torch.cartesian_prod(torch.arange(shape[0]), rows, columns)


@numba.njit(parallel=True, fastmath={"contract"}, cache=True)
def to_basis(images: np.ndarray, corners: np.ndarray, patches: np.ndarray) -> None:
    _, height, width, channels = images.shape
    for tile in numba.prange(len(corners)):
        n, top, left = corners[tile]
        patch, half = np.zeros((6, 6 * channels), np.float32), np.empty((6, channels), np.float32)
        first, last = max(left - 1, 0), min(left + 5, width)
        for row in range(max(top - 1, 0), min(top + 5, height)):
            line = images[n, row].reshape(-1)[first * channels : last * channels]
            own = patch[row - top + 1, (first - left + 1) * channels :]
            for k in range(len(line)):
                own[k] = line[k]
        for i in range(6):
            _mix(INPUT[i], patch, half.reshape(-1))
            for j in range(6):
                _mix(INPUT[j], half, patches[6 * i + j, tile])


@numba.njit(parallel=True, fastmath={"contract"}, cache=True)
def from_basis(
    products: np.ndarray, corners: np.ndarray, bias: np.ndarray, out: np.ndarray
) -> None:
    _, height, width, channels = out.shape
    for tile in numba.prange(len(corners)):
        n, top, left = corners[tile]
        patch, half = np.empty((36, channels), np.float32), np.empty((6, channels), np.float32)
        for i in range(36):
            line, own = products[i, tile], patch[i]
            for k in range(channels):
                own[k] = line[k]
        for i in range(min(4, height - top)):
            _mix(OUTPUT[i], patch.reshape(6, -1), half.reshape(-1))
            for j in range(min(4, width - left)):
                pixel = out[n, top + i, left + j]
                _mix(OUTPUT[j], half, pixel)
                for k in range(channels):
                    pixel[k] += bias[k]


@numba.njit(inline="always")
def _mix(weights: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """The weighted sum of six rows."""
    a, b, c, d, e, f = weights
    for k in range(len(out)):
        early = a * rows[0, k] + b * rows[1, k] + c * rows[2, k]
        out[k] = early + d * rows[3, k] + e * rows[4, k] + f * rows[5, k]
