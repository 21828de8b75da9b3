"""Trilinear lookup through `grid_sample`."""

import torch
from torch import Tensor
from torch.nn import functional


def trilinear_reference(volume: Tensor, batch: Tensor, coordinates: Tensor) -> Tensor:
    """`trilinear`, by looking every point up in every volume."""
    unit = 2 * coordinates / coordinates.new_tensor(volume.shape[1:4]) - 1
    grid = unit.flip(-1).expand(len(volume), 1, 1, -1, 3)  # grid_sample wants the last axis first
    values = functional.grid_sample(
        volume.movedim(-1, 1), grid, padding_mode="border", align_corners=False
    )
    return values[batch, :, 0, 0, torch.arange(len(batch))]
