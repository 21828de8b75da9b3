"""Turning layouts, key frames and cameras into what the UNet is steered by."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from surround.classes import FREE
from surround.generate.scenes import Scenes
from surround.geometry.camera import project, unproject
from surround.geometry.pose import inverted, transform_points
from surround.perception.layers import full_precision

FAR = 60.0
"""Metres: where a pixel is taken to be if it shows the sky, or is above flat ground."""
CLASS_CHANNELS, OTHER_CHANNELS = 8, 22
PRIOR_CELLS = (3, 8)


class LayoutController(nn.Module):
    """A feature map for each of the UNet's levels. It is run once for all steps of sampling."""

    def __init__(self, stride: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.classes = nn.Embedding(FREE + 1, CLASS_CHANNELS)
        inputs = (CLASS_CHANNELS + OTHER_CHANNELS) * stride**2
        self.stride, self.read = stride, nn.Linear(inputs, widths[0])
        self.levels = nn.ModuleList(
            nn.Sequential(nn.SiLU(), nn.Conv2d(a, b, 3, 2 if level else 1, 1))
            for level, (a, b) in enumerate(itertools.pairwise([widths[0], *widths]))
        )

    def planes(self, scenes: Scenes, points: Tensor) -> Tensor:
        return torch.cat([self.classes(scenes.semantics.long()), _planes(scenes, points)], 3)

    def forward(self, planes: Tensor) -> list[Tensor]:
        patches = planes.unflatten(1, (-1, self.stride)).unflatten(3, (-1, self.stride))
        features = self.read(patches.transpose(2, 3).flatten(3)).permute(0, 3, 1, 2)
        maps = [features + self.levels[0](features)]
        for level in self.levels[1:]:
            maps.append(level(maps[-1]))
        return maps


class FlowPrior(nn.Module):
    """A token for each camera, from its optical flow as the car goes a metre on flat ground."""

    def __init__(self, channels: int, hidden: int = 64) -> None:
        super().__init__()
        inputs = 2 * PRIOR_CELLS[0] * PRIOR_CELLS[1]
        self.encode = nn.Sequential(
            nn.Linear(inputs, hidden), nn.SiLU(), zeroed(nn.Linear(hidden, channels))
        )

    def forward(self, scenes: Scenes) -> Tensor:
        ahead = torch.eye(4, device=scenes.depth.device)
        ahead[0, 3] = 1
        pixels = pixel_grid(scenes, PRIOR_CELLS)
        flow = places_after(scenes, pixels, flat_depth(scenes, pixels), ahead) - pixels
        return self.encode(10 * flow.flatten(1) / scenes.depth.shape[2])


def zeroed(layer: nn.Module) -> nn.Module:
    """So that what is added to a pretrained model at first changes nothing."""
    for values in layer.parameters():
        nn.init.zeros_(values)
    return layer


def pixel_grid(scenes: Scenes, cells: Sequence[int] | None = None) -> Tensor:
    """[P, 2]: (u, v) of every pixel, or of the middles of so many `cells`."""
    sizes, device = scenes.depth.shape[1:], scenes.depth.device
    v, u = (
        (torch.arange(count, device=device) + 0.5) * size / count - 0.5
        for size, count in zip(sizes, cells or sizes, strict=True)
    )
    return torch.cartesian_prod(v, u).flip(1)


@full_precision
def lifted(scenes: Scenes, pixels: Tensor, depth: Tensor) -> Tensor:
    """[N, P, 3] key-frame points at [N, P] `depth` behind [P, 2] pixels."""
    rays = unproject(inverted(scenes.intrinsics), pixels, scenes.bending).nan_to_num()
    return transform_points(scenes.key_from_cam, rays * depth[..., None])


def flat_depth(scenes: Scenes, pixels: Tensor) -> Tensor:
    """[N, P]: where each ray meets flat ground."""
    height = scenes.key_from_cam[:, 2:3, 3].clamp(min=0.1)
    drop = scenes.key_from_cam[:, 2:3, 3] - lifted(scenes, pixels, pixels.new_ones(1, 1))[..., 2]
    return height / torch.maximum(drop, height / FAR)


@full_precision
def places_after(scenes: Scenes, pixels: Tensor, depth: Tensor, earlier_from_key: Tensor) -> Tensor:
    """[N, P, 2]: where each camera saw those points from an earlier pose of the car."""
    points = transform_points(earlier_from_key, lifted(scenes, pixels, depth))
    points = transform_points(inverted(scenes.key_from_cam), points)
    return project(scenes.intrinsics, points, scenes.bending)[0]


def layout_points(scenes: Scenes) -> Tensor:
    """[N, H, W, 3] in the key frame."""
    depth = scenes.depth.where(scenes.semantics != FREE, FAR)
    return lifted(scenes, pixel_grid(scenes), depth.flatten(1)).reshape(*depth.shape, 3)


@full_precision
def read_at(images: Tensor, places: Tensor, mode: str = "bilinear") -> Tensor:
    """[N, H, W, C] at [N, h, w, 2] pixel places. NaN, and what lies off the image, reads zero."""
    size = places.new_tensor([images.shape[2], images.shape[1]])
    unit = (2 * places.nan_to_num(-9) + 1) / size - 1
    planes = images.permute(0, 3, 1, 2).float()
    return functional.grid_sample(planes, unit, mode, align_corners=False).permute(0, 2, 3, 1)


def _planes(scenes: Scenes, points: Tensor) -> Tensor:
    """The layout's colours and shape, the key frame as it would look from here, and the guide."""
    is_hit = (scenes.semantics != FREE)[..., None]
    down, along = (torch.gradient(points, dim=axis)[0] for axis in (1, 2))
    normals = functional.normalize(torch.linalg.cross(down, along), dim=3) * is_hit
    nearness = 4 / (scenes.depth[..., None] + 2) * is_hit
    height = points[..., 2:]
    key = read_at(functional.pad(scenes.key / 127.5 - 1, (0, 1), value=1), scenes.places)
    guide = (scenes.guide / 127.5 - 1) * (scenes.guide[..., 3:] > 0)
    shape = normals, nearness, (height - 1).clamp(-2, 2) * is_hit, height / 10
    ahead, left, up = scenes.within.split(1, 3)
    parts = ahead, left.abs(), up, (4 * up).sin(), (5 * ahead.abs()).sin()
    return torch.cat([scenes.pictures / 127.5 - 1, *shape, *parts, key, guide], 3)
