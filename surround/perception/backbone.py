"""From images to one feature map each."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from surround.engine.parts import PARTS
from surround.engine.settings import PositiveInt
from surround.errors import InputError, suggest
from surround.perception.layers import Residual, conv_block

CACHED_PIXELS = 400_000
"""A CPU predicts from about so many at a time, whose feature maps then stay in its cache."""


@PARTS.register_module()
class TimmBackbone(nn.Module):
    """A timm model's feature maps, finest first.

    Args:
        name: such as `resnet50.a1_in1k`.
        out_indices: timm's stages. A ResNet's 3 and 4 have strides 16 and 32.
        pretrained: start training from the published weights, which are downloaded then.
    """

    mean: Tensor
    std: Tensor
    body: Any

    def __init__(
        self,
        name: str,
        out_indices: tuple[int, ...] = (3, 4),
        pretrained: bool = False,
    ) -> None:
        import timm  # it takes seconds, which other backbones should not wait for
        from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

        super().__init__()
        if ":" in name or not timm.is_model(name):  # a prefix would let a weights file name a URL
            raise InputError(f"timm has no '{name}'. {suggest(name, timm.list_models('resnet*'))}")
        if not out_indices or list(out_indices) != sorted(set(out_indices)):
            raise InputError(f"out_indices must rise, unlike {out_indices}")
        self.name, self.pretrained = name, pretrained
        self.options: dict[str, Any] = dict(features_only=True, out_indices=out_indices)
        try:
            self.body = timm.create_model(name, **self.options)
        except (IndexError, TypeError, RuntimeError) as error:
            raise InputError(f"{name} does not take these out_indices: {error}") from None
        self.channels = self.body.feature_info.channels()
        self.strides = self.body.feature_info.reduction()
        published = self.body.pretrained_cfg
        for key, default in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
            self.register_buffer(key, 255 * torch.tensor(published.get(key, default)))

    def load_pretrained(self) -> None:
        import timm

        if not self.pretrained:
            return
        try:
            published = timm.create_model(self.name, pretrained=True, **self.options)
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"cannot fetch the pretrained {self.name}: {error} "
                "To train without it, set model.backbone.pretrained=False."
            ) from None
        self.body.load_state_dict(published.state_dict())

    def forward(self, images: Tensor) -> list[Tensor]:
        """Takes [M, height, width, 3] uint8 RGB."""
        is_piecewise = images.is_cpu and not (self.training or torch.compiler.is_exporting())
        count = max(CACHED_PIXELS // images[0, ..., 0].numel(), 1) if is_piecewise else len(images)
        pieces = [
            self.body(((some - self.mean) / self.std).permute(0, 3, 1, 2))
            for some in images.split(count)
        ]
        return (
            [torch.cat(stage) for stage in zip(*pieces, strict=True)] if pieces[1:] else pieces[0]
        )

    def chains(self) -> list[nn.Module]:
        """The modules of a ResNet whose norms can be folded into the convolutions before them."""
        from timm.models.resnet import BasicBlock, Bottleneck

        blocks = [part for part in self.body.modules() if type(part) in (BasicBlock, Bottleneck)]
        return [self.body, *blocks] if blocks else []


@PARTS.register_module()
class SlimBackbone(nn.Module):
    """A very small ResNet to train from nothing. Its `widths` are at strides 2, 4, 8 and 16.

    It reads each image's logarithm less its mean, so the light's strength and tint drop out.
    """

    def __init__(
        self,
        widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt],
        blocks: PositiveInt = 1,
    ) -> None:
        super().__init__()
        self.channels, self.strides = list(widths[2:]), [8, 16]
        self.stem = nn.Sequential(
            conv_block(3, widths[0], 4, stride=2), conv_block(widths[0], widths[1], stride=2)
        )
        self.stages = nn.ModuleList(
            nn.Sequential(Residual(a, b, 2), *(Residual(b, b) for _ in range(blocks - 1)))
            for a, b in itertools.pairwise(widths[1:])
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        """Takes [M, height, width, 3] uint8 RGB."""
        levels = (images + 10.0).log().permute(0, 3, 1, 2)
        eighth = self.stages[0](self.stem(2 * (levels - functional.adaptive_avg_pool2d(levels, 1))))
        return [eighth, self.stages[1](eighth)]


@PARTS.register_module()
class FpnNeck(nn.Module):
    """Sums all stages at the stride of the finest.

    If `plain`, it enlarges them to the nearest cell, and ends with no norm and no ReLU.
    """

    def __init__(
        self, in_channels: list[int], strides: list[int], channels: PositiveInt, plain: bool = False
    ) -> None:
        super().__init__()
        self.channels, self.stride = channels, strides[0]
        self.mode = "nearest" if plain else "bilinear"
        self.laterals = nn.ModuleList(nn.Conv2d(width, channels, 1) for width in in_channels)
        self.smooth = (
            nn.Conv2d(channels, channels, 3, 1, 1) if plain else conv_block(channels, channels)
        )

    def forward(self, stages: list[Tensor]) -> Tensor:
        finest, *coarser = (lateral(x) for lateral, x in zip(self.laterals, stages, strict=True))
        enlarged = (functional.interpolate(x, finest.shape[2:], mode=self.mode) for x in coarser)
        return self.smooth(sum(enlarged, finest))
