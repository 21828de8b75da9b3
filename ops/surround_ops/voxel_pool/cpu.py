"""Voxel pooling in Numba."""

import numba
import numpy as np
import torch
from torch import Tensor

from surround_ops.host import as_array, torch_threads


def locate(cells: Tensor, *arguments: Tensor | tuple[int, ...] | int) -> None:
    with torch_threads():
        _locate(cells.numpy(), *(as_array(x) if isinstance(x, Tensor) else x for x in arguments))


def sort(cells: Tensor, num_cells: int) -> tuple[Tensor, Tensor]:
    points, starts = torch.empty_like(cells), cells.new_zeros(num_cells + 1)
    _count_into_order(cells.numpy(), points.numpy(), starts.numpy())
    return points, starts


def forward(depth: Tensor, context: Tensor, points: Tensor, starts: Tensor) -> Tensor:
    wide = torch.promote_types(context.dtype, torch.float32)
    pooled = context.new_empty(len(starts) - 1, context.shape[1], dtype=wide)
    with torch_threads():
        _gather_points(*map(as_array, (depth.to(wide), context, points, starts, pooled)))
    return pooled.to(context.dtype)


def backward(grad: Tensor, depth: Tensor, context: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
    wide = torch.promote_types(context.dtype, torch.float32)
    grads = torch.zeros_like(depth, dtype=wide), torch.zeros_like(context, dtype=wide)
    with torch_threads():
        _gather_gradients(*map(as_array, (grad, depth.to(wide), context, cells, *grads)))
    return grads[0].to(depth.dtype), grads[1].to(context.dtype)


@numba.njit(parallel=True, cache=True)
def _locate(
    cells: np.ndarray,
    origins: np.ndarray,
    steps: np.ndarray,
    depths: np.ndarray,
    frame: np.ndarray,
    shape: tuple[int, int, int],
    split: int,
) -> None:
    (size_x, size_y, size_z), rays = shape, steps.shape[1]
    for pixel in numba.prange(len(cells)):
        camera, ray = divmod(np.int64(pixel), rays)
        (x0, y0, z0), (dx, dy, dz) = origins[camera], steps[camera, ray]
        for i, depth in enumerate(depths):
            x, y, z, cell = x0 + dx * depth, y0 + dy * depth, z0 + dz * depth, -1
            if 0 <= x < size_x and 0 <= y < size_y and 0 <= z < size_z:
                cell = ((frame[camera] * size_x + int(x)) * size_y + int(y)) * size_z + int(z)
                if split > 1:
                    cell = cell * split + int((x - int(x)) * split)
                    cell = cell * split + int((y - int(y)) * split)
            cells[pixel, i] = cell


@numba.njit(cache=True, nogil=True)
def _count_into_order(cells: np.ndarray, points: np.ndarray, starts: np.ndarray) -> None:
    """A stable counting sort. `starts` first holds where each cell ends, and is counted down."""
    outside = np.uint32(len(starts) - 1)
    for cell in cells:
        starts[min(np.uint32(cell), outside)] += 1  # a negative cell wraps to a huge one
    for cell in range(1, len(starts)):
        starts[cell] += starts[cell - 1]
    for point in range(len(cells) - 1, -1, -1):
        own = min(np.uint32(cells[point]), outside)
        starts[own] -= 1
        points[np.uint32(starts[own])] = point


@numba.njit(parallel=True, fastmath={"contract"}, cache=True, error_model="numpy")
def _gather_points(
    depth: np.ndarray,
    context: np.ndarray,
    points: np.ndarray,
    starts: np.ndarray,
    pooled: np.ndarray,
) -> None:
    weights, bins = depth.reshape(-1), np.uint32(depth.shape[1])
    for cell in numba.prange(len(pooled)):
        total = pooled[cell]
        total[:] = 0
        for entry in range(starts[cell], starts[cell + 1]):
            point = np.uint32(points[entry])
            weight, features = weights[point], context[point // bins]
            for channel in range(len(total)):
                total[channel] += weight * features[channel]


@numba.njit(parallel=True, fastmath={"reassoc", "contract"}, cache=True)
def _gather_gradients(
    grad: np.ndarray,
    depth: np.ndarray,
    context: np.ndarray,
    cells: np.ndarray,
    grad_depth: np.ndarray,
    grad_context: np.ndarray,
) -> None:
    for pixel in numba.prange(len(cells)):
        features, grad_features = context[pixel], grad_context[pixel]
        for depth_bin in range(cells.shape[1]):
            cell = cells[pixel, depth_bin]
            if 0 <= cell < len(grad):
                row, weight, dot = grad[cell], depth[pixel, depth_bin], grad.dtype.type(0)
                for channel in range(len(row)):
                    dot += row[channel] * features[channel]
                    grad_features[channel] += weight * row[channel]
                grad_depth[pixel, depth_bin] = dot
