"""Necks, a depth net and bird's-eye encoders."""

import itertools
from collections.abc import Callable, Collection

import torch
from torch import Tensor, nn
from torch.nn import functional

from surround.engine.parts import PARTS
from surround.engine.settings import PositiveInt
from surround.perception.layers import Residual, conv_block
from surround.perception.views import Views

Widths = tuple[PositiveInt, PositiveInt, PositiveInt]


@PARTS.register_module()
class StackedNeck(nn.Module):
    """SECOND's: brings each stage to one `stride` with `width` channels, and stacks them."""

    def __init__(
        self, in_channels: list[int], strides: list[int], stride: PositiveInt, width: PositiveInt
    ) -> None:
        super().__init__()
        self.channels, self.stride, self.paths = width * len(strides), stride, nn.ModuleList()
        for inputs, own in zip(in_channels, strides, strict=True):
            kind, step = (
                (nn.ConvTranspose2d, own // stride) if own > stride else (nn.Conv2d, stride // own)
            )
            resample = kind(inputs, width, step, step, bias=False)
            self.paths.append(nn.Sequential(resample, nn.BatchNorm2d(width), nn.ReLU(inplace=True)))

    def forward(self, stages: list[Tensor]) -> Tensor:
        return torch.cat([path(x) for path, x in zip(self.paths, stages, strict=True)], 1)


@PARTS.register_module()
class LinearDepth(nn.Module):
    """Lift-Splat-Shoot's: one layer, which knows nothing of the camera."""

    segment = None

    def __init__(self, in_channels: int, bins: int, context_channels: PositiveInt) -> None:
        super().__init__()
        self.context_channels = context_channels
        self.both = nn.Conv2d(in_channels, bins + context_channels, 1)

    def forward(self, features: Tensor, views: Views) -> tuple[Tensor, Tensor, None]:
        depth, context = self.both(features).tensor_split([-self.context_channels], 1)
        return depth, context, None


@PARTS.register_module()
class TwoScaleBranch(nn.Module):
    """BEVDet's, for all heads: a ResNet down to 1/8 of the size, joined with its first stage."""

    def __init__(
        self,
        frame_channels: int,
        frames: int,
        needed: Collection[str],
        widths: Widths,
        channels: PositiveInt,
    ) -> None:
        super().__init__()
        self.channels, self.needed = channels, needed
        self.stages = _stages(
            (frame_channels * frames, *widths), (2, 2, 2), lambda a, b: nn.Conv2d(a, b, 3, 2, 1)
        )
        self.merge = nn.Sequential(
            conv_block(widths[0] + widths[2], 2 * channels), conv_block(2 * channels, 2 * channels)
        )
        self.finish = nn.Sequential(
            conv_block(2 * channels, channels), nn.Conv2d(channels, channels, 1)
        )

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        def enlarged(x: Tensor, like: Tensor) -> Tensor:
            return functional.interpolate(x, like.shape[2:], mode="bilinear", align_corners=True)

        half = self.stages[0](features)
        eighth = self.stages[2](self.stages[1](half))
        merged = self.merge(torch.cat([half, enlarged(eighth, half)], 1))
        return dict.fromkeys(self.needed, self.finish(enlarged(merged, features)))


@PARTS.register_module()
class StackedBranch(nn.Module):
    """BEVDepth's, for all heads: a ResNet, whose stages and input are stacked at full size."""

    def __init__(
        self,
        frame_channels: int,
        frames: int,
        needed: Collection[str],
        widths: Widths,
        width: PositiveInt,
    ) -> None:
        super().__init__()
        self.stem = conv_block(frame_channels * frames, widths[0], 7, stride=2)
        self.stages = _stages(
            (widths[0], *widths),
            (1, 2, 2),
            lambda a, b: nn.Sequential(nn.Conv2d(a, b, 1, 2, bias=False), nn.BatchNorm2d(b)),
        )
        self.neck = StackedNeck([frame_channels * frames, *widths], [1, 2, 4, 8], 1, width)
        self.channels, self.needed = self.neck.channels, needed

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        size_x, size_y = features.shape[2:]
        levels = [functional.pad(features, (0, -size_y % 8, 0, -size_x % 8))]
        for stage in (nn.Sequential(self.stem, self.stages[0]), *self.stages[1:]):
            levels.append(stage(levels[-1]))
        return dict.fromkeys(self.needed, self.neck(levels)[..., :size_x, :size_y])


def _stages(
    widths: tuple[int, ...], strides: tuple[int, ...], shortcut: Callable[[int, int], nn.Module]
) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Sequential(
            Residual(a, b, stride, shortcut(a, b) if stride > 1 else None), Residual(b, b)
        )
        for (a, b), stride in zip(itertools.pairwise(widths), strides, strict=True)
    )
