"""Trilinear lookup in Triton. The backward pass adds atomically, in no fixed order."""

import torch
import triton
import triton.language as tl
from torch import Tensor

POINTS = 64
FIXED_POINT = 2**36
"""Steps up to the largest value. 64 bits then hold the sum of 2**27 such."""


def gather(volume: Tensor, batch: Tensor, coordinates: Tensor, sampled: Tensor) -> None:
    _transfer(volume, batch, coordinates, sampled, backward=False)


def spread(volume: Tensor, batch: Tensor, coordinates: Tensor, sampled: Tensor) -> None:
    """In torch's deterministic mode it adds integers, whose sum is the same in any order."""
    if torch.are_deterministic_algorithms_enabled() and sampled.numel():
        step = (sampled.abs().amax() / FIXED_POINT).clamp(min=torch.finfo(torch.float32).tiny)
        steps = torch.zeros_like(volume, dtype=torch.int64)
        _transfer(steps, batch, coordinates, sampled / step, backward=True)
        volume += steps * step
    else:
        _transfer(volume, batch, coordinates, sampled, backward=True)


def _transfer(
    volume: Tensor, batch: Tensor, coordinates: Tensor, sampled: Tensor, backward: bool
) -> None:
    """Adds the volume's corners into `sampled`, or `backward`, `sampled` into the corners."""
    terms, points, channels = sampled.shape
    if sampled.numel():
        transfer_block[triton.cdiv(points, POINTS), terms](
            volume, batch, coordinates, sampled, points, *volume.shape,
            BACKWARD=backward, POINTS=POINTS, CHANNELS=triton.next_power_of_2(channels),
        )  # fmt: skip


@triton.jit
def _corner(coordinate: tl.tensor, side: tl.constexpr, size: int, is_slope: tl.tensor) -> tuple:
    below = tl.floor(coordinate - 0.5)
    share = (coordinate - 0.5 - below) * (2 * side - 1) + (1 - side)
    index = tl.minimum(tl.maximum(below.to(tl.int64) + side, 0), size - 1)
    return index, tl.where(is_slope, 2.0 * side - 1, share)


@triton.jit
def transfer_block(
    volume: tl.tensor,
    batch: tl.tensor,
    coordinates: tl.tensor,
    sampled: tl.tensor,
    points: int,
    frames: int,
    size_x: int,
    size_y: int,
    size_z: int,
    channels: int,
    BACKWARD: tl.constexpr,
    POINTS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    point = tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS)
    term, channel = tl.program_id(1).to(tl.int64), tl.arange(0, CHANNELS)[None, :]
    frame = tl.load(batch + point, point < points, -1)
    is_point = (frame >= 0) & (frame < frames)
    mask = is_point[:, None] & (channel < channels)
    own = sampled + (term * points + point)[:, None] * channels + channel
    values = tl.load(own, mask, 0)
    at_x = tl.load(coordinates + 3 * point, is_point, 0)
    at_y = tl.load(coordinates + 3 * point + 1, is_point, 0)
    at_z = tl.load(coordinates + 3 * point + 2, is_point, 0)
    for corner in tl.static_range(8):
        x, share_x = _corner(at_x, corner // 4, size_x, term == 1)
        y, share_y = _corner(at_y, corner // 2 % 2, size_y, term == 2)
        z, share_z = _corner(at_z, corner % 2, size_z, term == 3)
        row = ((frame * size_x + x) * size_y + y) * size_z + z
        theirs = volume + row[:, None] * channels + channel
        weight = (share_x * share_y * share_z)[:, None]
        if BACKWARD:
            tl.atomic_add(theirs, (weight * values).to(volume.dtype.element_ty), mask, "relaxed")
        else:
            values += weight * tl.load(theirs, mask, 0)
    if not BACKWARD:
        tl.store(own, values, mask)
