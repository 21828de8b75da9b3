"""Channel to height: a bird's-eye cell's channels become the voxels that stand on it."""

import math

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from surround.geometry import VoxelGrid
from surround.perception.layers import conv_block


class ChannelsToVoxels(nn.Module):
    """[B, inputs, X, Y] on `bev_grid` to [B, *grid.shape, outputs].

    Where a cell is several voxels wide, it is upsampled, and each voxel learns a change to that.
    With `smooth` those changes start at zero, so that a field does not begin as a chequerboard.
    """

    def __init__(
        self,
        grid: VoxelGrid,
        bev_grid: VoxelGrid,
        inputs: int,
        channels: int,
        outputs: int,
        smooth: bool = False,
    ) -> None:
        super().__init__()
        self.shape = grid.shape
        self.stride = stride = round(bev_grid.voxel_size[0] / grid.voxel_size[0])
        first = bev_grid.to_voxels(np.array(grid.lower))[:2].round().astype(int).tolist()
        self.window = [
            slice(start, start + math.ceil(n / stride))
            for start, n in zip(first, grid.shape, strict=False)
        ]
        self.hidden = conv_block(inputs, channels)
        self.spread = nn.Linear(channels, stride**2 * channels) if stride > 1 else None
        if self.spread and smooth:
            for values in self.spread.parameters():
                nn.init.zeros_(values)
        self.expand = nn.Linear(channels, grid.shape[2] * outputs)

    def forward(self, features: Tensor) -> Tensor:
        stride, (size_x, size_y, size_z) = self.stride, self.shape
        cells = self.hidden(features[:, :, self.window[0], self.window[1]])
        columns = cells.permute(0, 2, 3, 1)
        if self.spread:
            blocks = self.spread(columns).unflatten(-1, (stride, -1)).transpose(2, 3)
            columns = functional.interpolate(cells, scale_factor=stride, mode="bilinear").permute(
                0, 2, 3, 1
            )
            columns = (columns + blocks.reshape(columns.shape)).relu()
        return self.expand(columns[:, :size_x, :size_y]).unflatten(-1, (size_z, -1))
