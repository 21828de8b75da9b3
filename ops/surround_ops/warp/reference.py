"""Affine resampling through `grid_sample`."""

import torch
from torch import Tensor
from torch.nn import functional


def warp_reference(images: Tensor, maps: Tensor, size: list[int]) -> Tensor:
    indices = torch.cartesian_prod(*(torch.arange(n).to(maps) for n in size))
    places = functional.pad(indices, (0, 1), value=1) @ maps.mT
    unit = (2 * places + 1) / torch.stack([maps.new_full((), n) for n in images.shape[1:3]]) - 1
    lookup = unit.flip(-1).unflatten(1, size)  # grid_sample wants the column first
    warped = functional.grid_sample(images.movedim(3, 1).to(maps), lookup, align_corners=False)
    return (warped.round() if images.dtype == torch.uint8 else warped).movedim(1, 3).to(images)
