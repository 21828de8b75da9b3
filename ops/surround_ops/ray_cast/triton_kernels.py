"""Ray stepping on CUDA devices: a block of rays steps together until all have stopped."""

import torch
import triton
import triton.language as tl
from torch import Tensor

RAYS_PER_BLOCK = 64


@triton.jit
def _axis(
    origins: tl.tensor,
    directions: tl.tensor,
    at: tl.tensor,
    live: tl.tensor,
    TRUNCATE: tl.constexpr,
) -> tuple:
    origin, direction = tl.load(origins + at, live, 0.0), tl.load(directions + at, live, 1.0)
    voxel = origin.to(tl.int32) if TRUNCATE else tl.floor(origin).to(tl.int32)
    step = (direction > 0).to(tl.int32) - (direction < 0).to(tl.int32)
    speed = tl.where(step == 0, 1.0, direction)
    face = (voxel + (step > 0).to(tl.int32)).to(tl.float64)
    return (
        voxel,
        step,
        tl.where(step == 0, float("inf"), (face - origin) / speed),
        tl.abs(1 / speed),
    )


@triton.jit
def _is_gone(voxel: tl.tensor, step: tl.tensor, size: tl.int32) -> tl.tensor:
    return ((voxel < 0) & (step <= 0)) | ((voxel >= size) & (step >= 0))


@triton.jit
def cast_block(
    solid: tl.tensor,
    origins: tl.tensor,
    directions: tl.tensor,
    voxels: tl.tensor,
    enters: tl.tensor,
    leaves: tl.tensor,
    rays: tl.int32,
    size_x: tl.int32,
    size_y: tl.int32,
    size_z: tl.int32,
    TRUNCATE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    ray = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = ray < rays
    x, step_x, next_x, gap_x = _axis(origins, directions, 3 * ray, live, TRUNCATE)
    y, step_y, next_y, gap_y = _axis(origins, directions, 3 * ray + 1, live, TRUNCATE)
    z, step_z, next_z, gap_z = _axis(origins, directions, 3 * ray + 2, live, TRUNCATE)
    voxel = tl.full((BLOCK,), -1, tl.int64)
    time = tl.zeros((BLOCK,), tl.float64)
    entered, left = time, time
    while tl.max(live.to(tl.int32), 0) > 0:
        ahead = tl.minimum(tl.minimum(next_x, next_y), next_z)
        inside = live & (x >= 0) & (x < size_x) & (y >= 0) & (y < size_y) & (z >= 0) & (z < size_z)
        voxel = tl.where(inside, (x.to(tl.int64) * size_y + y) * size_z + z, voxel)
        entered, left = tl.where(inside, time, entered), tl.where(inside, ahead, left)
        gone = (
            _is_gone(x, step_x, size_x) | _is_gone(y, step_y, size_y) | _is_gone(z, step_z, size_z)
        )
        live = live & (tl.load(solid + voxel, inside, 0) == 0) & ~gone & (ahead < float("inf"))
        time = ahead
        on_z = next_z == ahead
        on_y = ~on_z & (next_y == ahead)
        on_x = ~on_z & ~on_y
        x, next_x = tl.where(on_x, x + step_x, x), tl.where(on_x, next_x + gap_x, next_x)
        y, next_y = tl.where(on_y, y + step_y, y), tl.where(on_y, next_y + gap_y, next_y)
        z, next_z = tl.where(on_z, z + step_z, z), tl.where(on_z, next_z + gap_z, next_z)
    tl.store(voxels + ray, voxel, ray < rays)
    tl.store(enters + ray, entered, ray < rays)
    tl.store(leaves + ray, left, ray < rays)


def first_hits(
    solid: Tensor, origins: Tensor, directions: Tensor, truncate: bool, *hits: Tensor
) -> None:
    sizes = len(origins), *solid.shape[1:]
    launch = cast_block[(triton.cdiv(len(origins), RAYS_PER_BLOCK),)]
    for grid, *outputs in zip(solid.view(torch.uint8), *hits, strict=True):
        launch(grid, origins, directions, *outputs, *sizes, truncate, RAYS_PER_BLOCK)
