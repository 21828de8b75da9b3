"""A network of FlashOcc M0's shape, with random weights, to time ours against.

It has the published layers and widths (Yu et al., 2023), and runs as published: eagerly, in
float32, channels first, with its norms apart and its geometry worked out for every frame. It pools
by `index_add` on a CPU. On a GPU our own kernel stands in for BEVPoolv2.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.resnet import BasicBlock, resnet50

from surround.geometry import VoxelGrid
from surround.perception.depth_net import DepthBins
from surround.perception.layers import conv_block
from surround.perception.lift import LiftSplat
from surround.perception.views import Views
from surround_ops.voxel_pool import plan_pooling, voxel_pool
from surround_ops.voxel_pool.reference import frustum_cells_reference, voxel_pool_reference

BINS, CONTEXT, CLASSES = DepthBins(1.0, 45.0, 1.0), 64, 18


class FlashOccM0(nn.Module):
    def __init__(self, grid: VoxelGrid) -> None:
        super().__init__()
        self.lift, layers = LiftSplat(grid, BINS), list(resnet50().children())
        self.to_sixteenth, self.last_stage = nn.Sequential(*layers[:7]), layers[7]
        self.laterals = nn.ModuleList(nn.Conv2d(width, 256, 1) for width in (1024, 2048))
        self.depth_net = nn.Sequential(
            nn.Conv2d(256, 256, 3, padding=1), nn.Conv2d(256, BINS.count + CONTEXT, 1)
        )
        self.stages = nn.ModuleList(
            nn.Sequential(
                BasicBlock(width, 2 * width, 2, nn.Conv2d(width, 2 * width, 3, 2, 1)),
                BasicBlock(2 * width, 2 * width),
            )
            for width in (64, 128, 256)
        )
        self.neck = nn.Sequential(
            conv_block(128 + 512, 256),
            conv_block(256, 256),
            nn.UpsamplingBilinear2d(scale_factor=2),
            conv_block(256, 128),
            nn.Conv2d(128, 128, 1),
            nn.Conv2d(128, 128, 3, padding=1),
            nn.ReLU(inplace=True),
        )
        self.head = nn.Sequential(
            nn.Linear(128, 256), nn.Softplus(), nn.Linear(256, grid.shape[2] * CLASSES)
        )

    def forward(self, images: Tensor, views: Views) -> Tensor:
        """[B, X, Y, Z, classes] from normalised [M, 3, height, width] images, and their cameras."""
        fine = self.to_sixteenth(images)
        coarse = functional.interpolate(self.laterals[1](self.last_stage(fine)), fine.shape[2:])
        patches = self.depth_net(self.laterals[0](fine) + coarse).permute(0, 2, 3, 1).flatten(0, 2)
        depth, context = patches.split([BINS.count, CONTEXT], 1)
        cells = frustum_cells_reference(*self.lift.frustums(views, *fine.shape[2:]))
        frames, grid = len(views.world_from_key), self.lift.grid
        if images.is_cuda:
            pooled = voxel_pool(depth.softmax(1), context, plan_pooling(cells, frames * grid.size))
        else:
            pooled = voxel_pool_reference(depth.softmax(1), context, cells, frames * grid.size)
        return self.voxels(pooled.view(frames, *grid.shape[:2], -1).movedim(3, 1).contiguous())

    def voxels(self, pooled: Tensor) -> Tensor:
        half = self.stages[0](pooled)
        eighth = self.stages[2](self.stages[1](half))
        enlarged = functional.interpolate(eighth, half.shape[2:], None, "bilinear", True)
        joined = torch.cat([half, enlarged], 1)
        return self.head(self.neck(joined).movedim(1, 3)).unflatten(-1, (-1, CLASSES))
