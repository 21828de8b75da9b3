"""Affine resampling in Numba."""

import functools
from collections.abc import Callable

import numba
import numpy as np
import torch
from torch import Tensor

from surround_ops.host import as_array, torch_threads


def warp(images: Tensor, maps: Tensor, rows: int, columns: int) -> Tensor:
    source, channels = as_array(images), images.shape[3]
    out = np.empty((len(images), rows, columns, channels), source.dtype)
    with torch_threads():
        _kernel(channels, source.dtype == np.uint8)(source, as_array(maps), out)
    return torch.from_numpy(out).to(images.dtype)


@functools.cache
def _kernel(channels: int, is_bytes: bool) -> Callable[..., None]:
    """Compiled for its number of channels: a loop over three costs more than their sums."""
    rounding = np.float32(0.5 * is_bytes)

    @numba.njit(parallel=True, fastmath={"contract"}, cache=True)
    def resample(images: np.ndarray, maps: np.ndarray, out: np.ndarray) -> None:
        (height, width), (rows, columns) = images.shape[1:3], out.shape[1:3]
        for line in numba.prange(len(out) * rows):
            n, row = divmod(np.int64(line), rows)
            image, own = images[n].reshape(-1), out[n, row].reshape(-1)
            top, bottom, up, down = _sides(maps[n, 0], row, columns, height, width * channels)
            left, right, west, east = _sides(maps[n, 1], row, columns, width, channels)
            for i in range(np.uint64(columns)):
                a, b = top[i] + left[i], top[i] + right[i]
                c, d = bottom[i] + left[i], bottom[i] + right[i]
                u, v, w, e = up[i], down[i], west[i], east[i]
                for k in range(np.uint64(channels)):
                    above = w * image[a + k] + e * image[b + k]
                    below = w * image[c + k] + e * image[d + k]
                    own[i * np.uint64(channels) + k] = u * above + (v * below + rounding)

    return resample


@numba.njit(cache=True, fastmath={"contract"})
def _sides(line: np.ndarray, row: int, columns: int, size: int, stride: int) -> tuple:
    """Along one axis, for a row of the result: the offsets before and after, and their shares."""
    offsets, shares = np.empty((2, columns), np.uint32), np.empty((2, columns), np.float32)
    start, step, last = line[0] * np.float32(row) + line[2], line[1], np.float32(size - 1)
    none, one = np.float32(0), np.float32(1)
    for side in range(2):
        offset, share = offsets[side], shares[side]
        for i in range(columns):
            at = start + step * np.float32(np.int32(i))
            index = np.floor(at) + np.float32(side)
            inside = (index >= none) & (index <= last)
            offset[i] = np.int32(index if inside else none) * np.int32(stride)
            share[i] = one - abs(at - index) if inside else none
    return offsets[0], offsets[1], shares[0], shares[1]
