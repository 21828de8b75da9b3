"""Bilinear resampling of channels-last images through affine maps, without a grid of lookups."""

import torch
from torch import Tensor

from surround_ops.backend import launch


@torch.library.custom_op("surround::warp", mutates_args=())
def warp(images: Tensor, maps: Tensor, size: list[int]) -> Tensor:
    """[N, *size, C] from [N, H, W, C] floats or bytes. It has no gradient.

    `maps` [N, 2, 3] take a result's (row, column, 1) to its place in the image, whose pixels stand
    at whole numbers and have zeros around them.
    """
    if images.ndim != 4 or maps.shape != (len(images), 2, 3) or 0 in images.shape[1:]:
        raise ValueError(
            f"images {tuple(images.shape)} must be [N, H, W, C], and maps {tuple(maps.shape)} "
            "must be [N, 2, 3]"
        )
    if images[:1].numel() >= 2**31:
        raise ValueError(f"an image of {tuple(images.shape[1:])} overflows 32-bit offsets")
    return launch(__name__, "warp", images.contiguous(), maps.float().contiguous(), *size)


@warp.register_fake
def _(images: Tensor, maps: Tensor, size: list[int]) -> Tensor:
    return images.new_empty(images.shape[0], *size, images.shape[3])
