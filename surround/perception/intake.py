"""How frames reach a model. Only weights from another stack need more than the default."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image

from surround.data.frame import Frame
from surround.data.images import Framing, covering, read_image
from surround.geometry import Pose, VoxelGrid
from surround.geometry.pose import mean_pose
from surround.perception.views import Shots

EACH = "each"


@dataclass(frozen=True)
class Intake:
    """The habits of the stack that trained the weights.

    Attributes:
        bicubic: decode whole images, and resize them as Pillow does by default.
        lift_at: lift into the ego as it was when this camera fired. With `each`, every camera is
            lifted from its mount, and boxes are in the mean of those egos.
    """

    bicubic: bool = False
    lift_at: str | None = None

    def shots(
        self, frames: Sequence[Frame], size: tuple[int, int], framings: Sequence[Framing] = ()
    ) -> Shots:
        shots = Shots.of([_bicubic(f, size) if self.bicubic else f for f in frames], size, framings)
        if self.lift_at is None:
            return shots
        poses = [ego.inverse().matrix for frame in frames for ego in self._egos(frame)]
        lifted_from_key = torch.from_numpy(np.array(poses, np.float32))
        return replace(shots, blank=replace(shots.blank, lifted_from_key=lifted_from_key))

    def key_from_boxes(self, frame: Frame) -> Pose:
        return mean_pose(self._egos(frame)) if self.lift_at == EACH else Pose()

    def _egos(self, frame: Frame) -> list[Pose]:
        if self.lift_at == EACH:
            return [camera.drift or Pose() for camera in frame.cameras]
        drifts = {camera.name: camera.drift for camera in frame.cameras}
        return [drifts.get(self.lift_at or "") or Pose()] * len(frame.cameras)


@dataclass(frozen=True)
class Reader:
    """Turns one frame into a model's input, without needing the model. `map_grid` adds roads."""

    intake: Intake
    size: tuple[int, int]
    map_grid: VoxelGrid | None

    def __call__(self, frame: Frame) -> Shots:
        shots = self.intake.shots([frame], self.size)
        return shots.with_roads([frame], self.map_grid) if self.map_grid else shots


def _bicubic(frame: Frame, size: tuple[int, int]) -> Frame:
    cameras = tuple(covering(camera, size) for camera in frame.cameras)
    wholes = (
        read_image(x, c, (c.height, c.width))
        for x, c in zip(frame.images, frame.cameras, strict=True)
    )
    images = (
        np.array(whole.resize((camera.width, camera.height), Image.Resampling.BICUBIC))
        for whole, camera in zip(wholes, cameras, strict=True)
    )
    return replace(frame, cameras=cameras, images=tuple(images))
