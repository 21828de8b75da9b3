"""Multi-frame fusion from a rolling history of bird's-eye features."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from surround.engine.loading import TensorGroup
from surround.engine.parts import PARTS
from surround.engine.settings import Count, PositiveInt
from surround.geometry import VoxelGrid
from surround.geometry.pose import inverted, transform_points
from surround.perception.heads.motion import carried
from surround.perception.layers import Residual, conv_block
from surround.perception.views import Views
from surround_ops.warp import warp


@dataclass(frozen=True)
class History(TensorGroup):
    """K earlier frames, newest first, each still in its own key frame.

    They are resampled afresh for every later frame, so blur never builds up.

    Attributes:
        features: [B, K, X, Y, C], without gradient.
        world_from_key: [B, K, 4, 4] float64.
        objects: [B, N, 9] the detection head's sightings in the newest frame, if it follows them,
            and `time_s` [B] that frame's time.
    """

    features: Tensor
    world_from_key: Tensor
    objects: Tensor | None = None
    time_s: Tensor | None = None

    def objects_in(self, views: Views, restart: Tensor | None) -> Tensor | None:
        """The objects in the present key frames. A clip's first frame has only empty rows."""
        if self.objects is None or self.time_s is None:
            return None
        key_from_past = inverted(views.world_from_key) @ self.world_from_key[:, 0]
        moved = carried(self.objects, key_from_past.float(), (views.time_s - self.time_s).float())
        return choose(restart, torch.zeros_like(moved), moved)


@PARTS.register_module()
class TemporalFusion(nn.Module):
    """Encodes the present frame with `blocks` residual blocks, and joins it to `frames - 1` more.

    At the start of a clip, the first frame stands in for those before it. With `summary`, a 1x1
    convolution reduces those to one frame's channels, so that more of them cost almost nothing.
    With `channels=None`, the pooled features keep theirs.
    """

    anchors: Tensor

    def __init__(
        self,
        grid: VoxelGrid,
        in_channels: int,
        channels: PositiveInt | None,
        frames: PositiveInt = 1,
        blocks: Count = 2,
        summary: bool = False,
    ) -> None:
        super().__init__()
        self.encode = nn.Sequential()
        if channels:
            self.encode.append(nn.Conv2d(in_channels, channels, 1, bias=False))
            self.encode.append(nn.BatchNorm2d(channels))
        channels = channels or in_channels
        self.encode.extend(nn.Sequential(*(Residual(channels, channels) for _ in range(blocks))))
        self.grid, self.frames, self.channels = grid, frames, channels
        is_summarised = summary and frames > 1
        self.summary = conv_block((frames - 1) * channels, channels, 1) if is_summarised else None
        self.maps = 2 if is_summarised else frames
        anchors = grid.to_metres(np.array([[1.5, 0.5, 0], [0.5, 1.5, 0], [0.5, 0.5, 0]]))
        self.register_buffer("anchors", torch.tensor(anchors * (1, 1, 0)), persistent=False)

    def forward(
        self,
        pooled: Tensor,
        world_from_key: Tensor,
        history: History | None,
        restart: Tensor | None,
    ) -> tuple[Tensor, History | None]:
        """[B, maps * C, X, Y] with the present first, and the history for the next frame.

        `restart` [B] marks the batch's slots whose history is from another clip.
        """
        present = self.encode(pooled)
        if self.frames == 1:
            return present, None
        now = present.detach().permute(0, 2, 3, 1)[:, None], world_from_key[:, None]
        past = [x.expand(-1, self.frames - 1, *x.shape[2:]) for x in now]
        if history is not None:
            kept = history.features.to(present.dtype), history.world_from_key
            past = [choose(restart, new, old) for new, old in zip(past, kept, strict=True)]
        earlier = self.align(History(past[0], past[1]), world_from_key)
        if self.summary:
            earlier = [self.summary(torch.cat(earlier, 1))]
        rolled = (torch.cat([new, old[:, :-1]], 1) for new, old in zip(now, past, strict=True))
        return torch.cat([present, *earlier], 1), History(*rolled)

    def align(self, history: History, world_from_key: Tensor) -> list[Tensor]:
        """[B, C, X, Y] for each earlier frame, as seen from the present. New ground reads as zero.

        Three cells on the ground, the `anchors`, show where all the others were.
        """
        past_from_key = inverted(history.world_from_key) @ world_from_key[:, None]
        places = self.grid.to_voxels(transform_points(past_from_key, self.anchors))[..., :2].mT
        maps = torch.cat([places[..., :2] - places[..., 2:], places[..., 2:] - 0.5], -1)
        return [
            warp(features, own, list(self.grid.shape[:2])).permute(0, 3, 1, 2)
            for features, own in zip(history.features.unbind(1), maps.unbind(1), strict=True)
        ]


def choose(restart: Tensor | None, fresh: Tensor, kept: Tensor) -> Tensor:
    if restart is None:
        return kept
    return torch.where(restart.view(-1, *[1] * (kept.ndim - 1)), fresh, kept)
