"""DrivingDiffusion-Future: what later frames will show, when only the first has a layout.

The concept branch predicts how the car moves, from the text about it, and then the later
bird's-eye maps, from the text about the others. Flow follows from those. The visual branch is the
generator itself, which is given the first frame and its layout as that flow carries them on.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from surround.classes import FREE, GROUND_LABELS, PALETTE, UNKNOWN
from surround.engine.loading import TensorGroup
from surround.engine.settings import PositiveInt
from surround.generate.control import (
    FAR,
    flat_depth,
    lifted,
    pixel_grid,
    places_after,
    read_at,
    zeroed,
)
from surround.generate.scenes import Scenes
from surround.geometry import VoxelGrid
from surround.geometry.pose import transform_points
from surround.layout.view import LayoutView
from surround.perception.layers import full_precision

MAP_GRID = VoxelGrid.from_ranges((-24, 24, 1), (-24, 24, 1), (-3, 3, 6))
MOTION_UNITS = (3.0, 1.0, 0.2)
"""A usual step between frames: metres ahead and to the left, and radians."""
FLOW_STRIDE = 4


@dataclass(frozen=True)
class Intents(TensorGroup):
    """For B clips: the first frame's bird's-eye `start` [B, X, Y], and what is to happen."""

    start: Tensor
    ego: list[str]
    others: list[str]


@dataclass(frozen=True)
class Outcomes(TensorGroup):
    """What did happen: `maps` [B, T, X, Y], and `motion` [B, T, 3] since the first frame."""

    maps: Tensor
    motion: Tensor


class Future(nn.Module):
    def __init__(self, frames: int, text_channels: int, channels: PositiveInt = 32) -> None:
        super().__init__()
        self.frames, self.classes = frames, nn.Embedding(FREE + 1, 8)
        self.road = nn.Sequential(
            nn.Conv2d(8, 8, 6, 6), nn.SiLU(), nn.Flatten(), nn.Linear(8 * 8 * 8, 16)
        )
        self.ego_word, self.other_word = (nn.Linear(text_channels, channels) for _ in range(2))
        self.steps = nn.Sequential(
            nn.Linear(16 + channels, 64), nn.SiLU(), nn.Linear(64, 3 * (frames - 1))
        )
        self.moments = nn.Embedding(frames, channels)
        self.read_map = nn.Conv2d(8 + 2, channels, 3, padding=1)
        self.concept = _dilated(channels, FREE + 1)
        self.flow = nn.Sequential(nn.Conv2d(3 * 3 + 5, channels, 1), _dilated(channels, 2))

    def forward(
        self,
        scenes: Scenes,
        intents: Intents,
        encode: Callable[[Sequence[str]], Tensor],
        outcomes: Outcomes | None = None,
    ) -> tuple[Scenes, dict[str, Tensor]]:
        """Clips with imagined layouts after the first, and the losses if `outcomes` are given.

        While training, what follows from the car's motion is given the true one.
        """
        start = self.classes(intents.start.long().clamp(max=FREE))
        said = self.ego_word(encode(intents.ego)).amax(1)
        steps = self.steps(torch.cat([self.road(start.permute(0, 3, 1, 2)), said], 1))
        units = steps.new_tensor(MOTION_UNITS, dtype=torch.float32)
        motion = functional.pad(steps.view(len(steps), -1, 3).cumsum(1) * units, (0, 0, 1, 0))
        first_from_key = _poses((motion if outcomes is None else outcomes.motion).flatten(0, 1))
        maps = self._maps(start, first_from_key, self.other_word(encode(intents.others)).amax(1))
        imagined, places = self._imagine(scenes, first_from_key, maps.detach())
        if outcomes is None:
            return imagined, {}
        true = (
            scenes.places[:, FLOW_STRIDE // 2 :: FLOW_STRIDE, FLOW_STRIDE // 2 :: FLOW_STRIDE] - 0.5
        )
        misses = (places - true.nan_to_num()).abs().sum(3) * true[..., 0].isfinite()
        labels = outcomes.maps.flatten(0, 1).long()
        entropy = functional.cross_entropy(maps, labels, ignore_index=UNKNOWN, reduction="none")
        return imagined, {
            "motion": ((motion - outcomes.motion) / units).abs().mean(),
            "concept": entropy.sum() / (labels != UNKNOWN).sum().clamp(min=1),
            "flow": misses.mean() / FLOW_STRIDE,
        }

    def _maps(self, start: Tensor, first_from_key: Tensor, others: Tensor) -> Tensor:
        """[B * T, classes, X, Y] logits, each in its own key frame."""
        ground = first_from_key.new_tensor(MAP_GRID.centers()[:, :, 0])
        moved = _on_map(
            start.repeat_interleave(self.frames, 0),
            full_precision(transform_points)(first_from_key, ground.flatten(0, 1)),
        )
        moved = moved.unflatten(1, ground.shape[:2])
        where = (ground[..., :2] / MAP_GRID.reach).expand(len(moved), -1, -1, -1)
        features = self.read_map(torch.cat([moved, where], 3).permute(0, 3, 1, 2))
        told = (others[:, None] + self.moments.weight).flatten(0, 1)
        return self.concept(features + told[..., None, None] / 4)

    def _imagine(
        self, scenes: Scenes, first_from_key: Tensor, maps: Tensor
    ) -> tuple[Scenes, Tensor]:
        """Also gives the flow's places, for the middle of each cell of `FLOW_STRIDE` pixels."""
        size = scenes.depth.shape[1:]
        first = torch.arange(len(maps), device=maps.device) // self.frames * self.frames
        cells = [n // FLOW_STRIDE for n in size]
        pixels, pictures = pixel_grid(scenes, cells), scenes.pictures[first]
        depth = scenes.depth[first].where(scenes.semantics[first] != FREE, FAR)[..., None]
        flat = flat_depth(scenes, pixels)
        rigid = (
            places_after(scenes, pixels, flat, first_from_key)
            .unflatten(1, cells)
            .clamp(-size[1], 2 * size[1])
        )
        colors = maps.float().softmax(1).permute(0, 2, 3, 1) @ flat.new_tensor(PALETTE)
        ahead = _on_map(
            functional.pad(colors, (0, 1), value=255), lifted(scenes, pixels, flat)
        ).unflatten(1, cells)
        here = pixels.unflatten(0, cells).expand_as(rigid)
        seen = torch.cat([pictures / 255, 4 / (depth + 2)], 3)
        clues = [ahead / 255, read_at(seen, here), read_at(seen, rigid), (rigid - here) / 32]
        places = rigid + 8 * self.flow(torch.cat(clues, 3).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

        is_first = (first == torch.arange(len(first), device=first.device)).view(-1, 1, 1, 1)
        shifts, guide = (_enlarged(x, size) for x in ((places - here).detach() * ~is_first, ahead))
        whole = pixel_grid(scenes).unflatten(0, size) + shifts
        edge = whole.clamp(min=0).minimum(whole.new_tensor([size[1] - 1, size[0] - 1]))
        planes = (x[first, ..., None] for x in (scenes.semantics, scenes.depth, scenes.regions))
        layout = torch.cat([pictures, *planes, scenes.within[first]], 3)
        carried = read_at(layout, edge, "nearest")
        imagined = replace(
            scenes,
            pictures=carried[..., :3].byte(),
            semantics=carried[..., 3].byte(),
            depth=carried[..., 4],
            regions=carried[..., 5].byte(),
            within=carried[..., 6:],
            places=whole,
            guide=guide.round().byte(),
        )
        return imagined, places


def birds_eye(views: Sequence[LayoutView]) -> np.ndarray:
    """[X, Y] on `MAP_GRID`: what a frame's layouts show, with what stands over the ground."""
    points = np.concatenate([view.points()[::3] for view in views])
    labels = np.concatenate([view.semantics.ravel()[::3] for view in views])
    kept = np.flatnonzero(MAP_GRID.contains(points) & (labels != FREE))
    kept = kept[np.argsort(~np.isin(labels[kept], GROUND_LABELS), kind="stable")]
    cells = np.full(MAP_GRID.shape[:2], UNKNOWN, np.uint8)
    cells[*MAP_GRID.index(points[kept])[:, :2].T] = labels[kept]
    return cells


def _dilated(channels: int, outputs: int) -> nn.Sequential:
    layers = nn.Sequential()
    for rate in (1, 2, 4):
        layers.extend(nn.Sequential(nn.SiLU(), nn.Conv2d(channels, channels, 3, 1, rate, rate)))
    return layers.append(nn.SiLU()).append(zeroed(nn.Conv2d(channels, outputs, 1)))


def _poses(motion: Tensor) -> Tensor:
    """[N, 4, 4] from [N, 3] x, y and yaw."""
    poses, (x, y, yaw) = torch.eye(4, device=motion.device).repeat(len(motion), 1, 1), motion.T
    poses[:, :2] = torch.stack(
        [yaw.cos(), -yaw.sin(), 0 * x, x, yaw.sin(), yaw.cos(), 0 * y, y], 1
    ).view(-1, 2, 4)
    return poses


def _on_map(maps: Tensor, points: Tensor) -> Tensor:
    """[N, X, Y, C] under [N, P, 3] key-frame points."""
    return read_at(maps, MAP_GRID.to_voxels(points.float())[:, None, :, :2].flip(3) - 0.5)[:, 0]


def _enlarged(cells: Tensor, size: Sequence[int]) -> Tensor:
    planes = functional.interpolate(cells.permute(0, 3, 1, 2).float(), size, mode="bilinear")
    return planes.permute(0, 2, 3, 1)
