"""Affine resampling in Triton."""

import torch
import triton
import triton.language as tl
from torch import Tensor

VALUES_PER_BLOCK = 2048


def warp(images: Tensor, maps: Tensor, rows: int, columns: int) -> Tensor:
    out = images.new_empty(len(images), rows, columns, images.shape[3])
    sizes = block_sizes(images.shape[3])
    warp_block[triton.cdiv(rows * columns, sizes["PIXELS"]), len(images)](
        images, maps, out, *images.shape[1:3], rows, columns,
        ROUNDING=0.5 * (images.dtype == torch.uint8), **sizes,
    )  # fmt: skip
    return out


def block_sizes(channels: int) -> dict[str, int]:
    width = triton.next_power_of_2(channels)
    return dict(CHANNELS=channels, WIDTH=width, PIXELS=max(VALUES_PER_BLOCK // width, 1))


@triton.jit
def _side(at: tl.tensor, side: tl.constexpr, size: int) -> tuple:
    """The pixel before (0) or after (1), its share, and whether it is on the image."""
    index = tl.floor(at) + side
    inside = (index >= 0) & (index < size)
    return tl.where(inside, index, 0.0).to(tl.int64), 1 - tl.abs(at - index), inside


@triton.jit
def warp_block(
    images: tl.tensor,
    maps: tl.tensor,
    out: tl.tensor,
    height: int,
    width: int,
    rows: int,
    columns: int,
    ROUNDING: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    n, pixel = tl.program_id(1).to(tl.int64), tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    channel, own = tl.arange(0, WIDTH)[None, :], maps + 6 * n
    live = (pixel < rows * columns)[:, None] & (channel < CHANNELS)
    row, column = (pixel // columns).to(tl.float32), (pixel % columns).to(tl.float32)
    at_y = tl.load(own) * row + tl.load(own + 2) + tl.load(own + 1) * column
    at_x = tl.load(own + 3) * row + tl.load(own + 5) + tl.load(own + 4) * column
    total = tl.full((PIXELS, WIDTH), ROUNDING, tl.float32)
    for corner in tl.static_range(4):
        y, share_y, in_y = _side(at_y, corner // 2, height)
        x, share_x, in_x = _side(at_x, corner % 2, width)
        theirs = images + ((n * height + y) * width + x)[:, None] * CHANNELS + channel
        values = tl.load(theirs, live & (in_y & in_x)[:, None], 0).to(tl.float32)
        total += (share_y * share_x)[:, None] * values
    tl.store(out + (n * rows * columns + pixel)[:, None] * CHANNELS + channel, total, live)
