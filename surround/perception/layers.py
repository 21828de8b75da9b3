"""Small blocks that several parts share."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from surround.geometry import VoxelGrid


def conv_block(
    inputs: int, outputs: int, kernel: int = 3, dilation: int = 1, stride: int = 1
) -> nn.Sequential:
    """Convolution, batch norm and ReLU, which divide the size by `stride`."""
    padding = dilation * (kernel - 1) // 2
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Residual(nn.Module):
    """ResNet's basic block."""

    def __init__(
        self, inputs: int, outputs: int, stride: int = 1, shortcut: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        self.shortcut: nn.Module = shortcut or nn.Identity()
        if not shortcut and (inputs, stride) != (outputs, 1):
            self.shortcut = nn.Conv2d(inputs, outputs, stride, stride, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        return self.body(features).add_(self.shortcut(features)).relu_()


def resize(features: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(features, like.shape[-2:], mode="bilinear")


def voxel_indices(grid: VoxelGrid, device: torch.device) -> Tensor:
    """[X * Y * Z, 3], laid out axis by axis as `transform_points` prefers."""
    axes = (torch.arange(count, device=device) for count in grid.shape)
    return torch.stack(torch.meshgrid(*axes, indexing="ij")).flatten(1).T


def full_precision[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Switch autocast off: half precision places a point 40 m away only to the nearest 0.25 m."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return function(*args, **kwargs)

    return wrapper
