"""BEVDepth's camera-aware network: a depth distribution and a context feature for each pixel."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from surround.classes import FREE
from surround.engine.parts import PARTS
from surround.engine.settings import PositiveInt
from surround.errors import InputError
from surround.perception.layers import Residual, conv_block
from surround.perception.views import Views

CAMERA_VALUES = 18


@dataclass(frozen=True)
class DepthBins:
    """Even bins of depth along the camera's axis, in metres. Points are lifted to their centres."""

    near: float = 1.0
    far: float = 60.0
    step: float = 0.5

    def __post_init__(self) -> None:
        if not (0 < self.near < self.far and self.step > 0 and 1 <= self.count <= 4096):
            raise InputError(f"{self} needs 0 < near < far, and 1 to 4096 bins")

    @property
    def count(self) -> int:
        return round((self.far - self.near) / self.step)

    def centers(self) -> Tensor:
        return self.near + self.step * (torch.arange(self.count) + 0.5)

    def index(self, depths: Tensor) -> Tensor:
        """The bin of each depth, or -1."""
        bins = ((depths - self.near) / self.step).floor()
        return torch.where((bins >= 0) & (bins < self.count), bins, -1).long()


@PARTS.register_module()
class DepthNet(nn.Module):
    """Gates the image features by the camera, then splits them into depth and context.

    Args:
        channels: the width inside.
        context_channels: the width of the features that are lifted.
        blocks: residual blocks on the depth path.
        dilations: the rates of its ASPP; none leaves that out.
        deformable: end the depth path with a deformable convolution.
        refine: smooth depth and context along each image row.
        segment: also name each patch's class from its context, as a second thing to learn.
        ground_cues: tell each patch where it would meet flat ground, and show it its whole column.
        gate_layers: of each gate by the camera.
    """

    def __init__(
        self,
        in_channels: int,
        bins: int,
        rows: int,
        channels: PositiveInt,
        context_channels: PositiveInt,
        blocks: int = 3,
        dilations: tuple[PositiveInt, ...] = (6, 12, 18),
        deformable: bool = False,
        refine: bool = True,
        segment: bool = False,
        ground_cues: bool = False,
        gate_layers: Literal[2, 3] = 2,
    ) -> None:
        super().__init__()
        self.context_channels = context_channels
        self.reduce = conv_block(in_channels, channels)
        self.segment = nn.Conv2d(context_channels, FREE, 1) if segment else None
        self.rays = RayCode(in_channels) if ground_cues else None
        self.depth_gate, self.context_gate = (CameraGate(channels, gate_layers) for _ in range(2))
        self.context = nn.Sequential(nn.Conv2d(channels, context_channels, 1))
        self.depth = nn.Sequential(*(Residual(channels, channels) for _ in range(blocks)))
        if ground_cues:
            self.depth.insert(0, ColumnMixer(channels, rows))
        if dilations:
            self.depth.append(Aspp(channels, dilations))
        if deformable:
            self.depth.append(Deformable(channels))
        self.depth.append(nn.Conv2d(channels, bins, 1))
        if refine:
            self.depth.append(DepthRefinement())
            self.context.append(ContextRefinement(context_channels))

    def forward(self, features: Tensor, views: Views) -> tuple[Tensor, Tensor, Tensor | None]:
        """[M, ..., h, w]: depth logits, context, and while training any class logits."""
        intrinsics = views.intrinsics[:, :2].flatten(1) / views.images.shape[2]
        camera = torch.cat([intrinsics, views.key_from_cam[:, :3].flatten(1)], dim=1)
        features = self.reduce(self.rays(features, views) if self.rays else features)
        depth = self.depth(self.depth_gate(features, camera))
        context = self.context(self.context_gate(features, camera))
        return depth, context, self.segment(context) if self.segment and self.training else None


class CameraGate(nn.Module):
    """Scales each channel by a function of the camera's calibration."""

    def __init__(self, channels: int, layers: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(nn.Linear(CAMERA_VALUES, channels))
        for _ in range(layers - 1):
            self.gate.append(nn.ReLU()).append(nn.Linear(channels, channels))
        self.gate.append(nn.Sigmoid())

    def forward(self, features: Tensor, camera: Tensor) -> Tensor:
        return features * self.gate(camera)[..., None, None]


class RayCode(nn.Module):
    """Adds a code for each patch's ray: how soon it meets flat ground, and its slant."""

    def __init__(self, channels: int, hidden: int = 32) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(3, hidden), nn.ReLU(), nn.Linear(hidden, channels))

    def forward(self, features: Tensor, views: Views) -> Tensor:
        rays, height = views.rays(*features.shape[2:]), views.key_from_cam[:, None, 2, 3]
        rays = rays.where(~rays.isnan(), 0)
        nearness = -10 * rays[..., 2] / height.clamp(min=0.3)  # 1 at 10 m
        slant = 4 * rays[..., :2].norm(dim=-1) - 4.5
        code = self.encode(torch.stack([nearness, nearness.clamp(min=0.3).log(), slant], -1))
        return features + code.unflatten(1, features.shape[2:]).permute(0, 3, 1, 2)


class ColumnMixer(nn.Module):
    """Connects all the rows of a column, since a thing's depth shows where it meets the ground."""

    def __init__(self, channels: int, rows: int, narrow: int = 16, hidden: int = 128) -> None:
        super().__init__()
        self.narrow, self.widen = conv_block(channels, narrow, 1), nn.Conv2d(narrow, channels, 1)
        self.mix = nn.Sequential(
            nn.Conv1d(narrow * rows, hidden, 3, padding=1, bias=False),
            nn.BatchNorm1d(hidden),
            nn.ReLU(inplace=True),
            nn.Conv1d(hidden, narrow * rows, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        narrow = self.narrow(features)
        mixed = self.mix(narrow.flatten(1, 2)).view(narrow.shape)
        return features + self.widen(mixed.contiguous(memory_format=torch.channels_last))


class Aspp(nn.Module):
    """Context from several dilations and from the whole image."""

    def __init__(self, channels: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        self.paths = nn.ModuleList([conv_block(channels, channels, 1)])
        self.paths.extend(conv_block(channels, channels, 3, rate) for rate in dilations)
        self.whole = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(channels, channels, 1), nn.ReLU()
        )
        self.merge = conv_block((len(self.paths) + 1) * channels, channels, 1)
        self.dropout = nn.Dropout(0.5)

    def forward(self, features: Tensor) -> Tensor:
        paths = [path(features) for path in self.paths]
        return self.dropout(
            self.merge(torch.cat([*paths, self.whole(features).expand_as(paths[0])], 1))
        )


class Deformable(nn.Module):
    """A 3x3 convolution in four groups, whose taps each read where a learnt offset says."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.offsets = nn.Conv2d(channels, 2 * 9, 3, padding=1)
        for values in self.offsets.parameters():
            nn.init.zeros_(values)
        self.conv = nn.Conv2d(9 * channels, channels, 1, groups=4, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        if self.training and features.is_cuda and torch.are_deterministic_algorithms_enabled():
            raise InputError("model.depth_net.deformable cannot be `deterministic` on a GPU")
        count, _, rows, columns = features.shape
        tap, row, column = torch.meshgrid(
            *(torch.arange(n, device=features.device) for n in (9, rows, columns)), indexing="ij"
        )
        down, along = self.offsets(features).float().unflatten(1, (9, 2)).unbind(2)
        u, v = (along + column + tap % 3 - 0.5) / columns, (down + row + tap // 3 - 0.5) / rows
        places = 2 * torch.stack([u, v], -1).flatten(1, 2) - 1
        taps = nn.functional.grid_sample(features.float(), places, align_corners=False)
        return self.conv(taps.reshape(count, -1, rows, columns).to(features.dtype))


class DepthRefinement(nn.Module):
    """Convolves each image row's plane of depth against width.

    BEVDepth does this to the lifted tensor. Doing it to the two factors keeps pooling fused.
    """

    def __init__(self, channels: int = 8) -> None:
        super().__init__()
        self.mix = nn.Sequential(
            nn.Conv2d(1, channels, 3, padding=1), nn.ReLU(), nn.Conv2d(channels, 1, 3, padding=1)
        )

    def forward(self, logits: Tensor) -> Tensor:
        rows = logits.permute(0, 2, 3, 1)
        change = self.mix(rows.flatten(0, 1)[:, None])
        return logits + change.reshape(rows.shape).permute(0, 3, 1, 2)


class ContextRefinement(nn.Module):
    """The context's half of the refinement: it mixes along the width only."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mix = nn.Sequential(
            nn.Conv2d(channels, channels, (1, 3), padding=(0, 1), bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, (1, 3), padding=(0, 1)),
        )

    def forward(self, context: Tensor) -> Tensor:
        return context + self.mix(context)
