"""One moment of a drive, as much of it as prediction needs."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from surround.data.video import VideoFrame
from surround.errors import InputError
from surround.geometry import Camera, Pose

if TYPE_CHECKING:
    from torch import Tensor

MAX_GAP_US = 2_000_000
"""Frames further apart than this do not share history."""

type Pixels = np.ndarray | Tensor
type ImageSource = Path | str | VideoFrame | Pixels


@dataclass(frozen=True, eq=False)
class Frame:
    """Images with their calibration.

    Attributes:
        cameras: any number, in any order, of any sizes.
        images: for each camera, a file, or a [height, width, 3] uint8 RGB array or tensor.
        world_from_key: the ego's pose. Without it, each frame is predicted on its own.
        scene, timestamp_us: history is kept while the scene stays the same and time moves on.
        token: the frame's name in output files.
        road_mask: the file of nuScenes' mask for this place, for a forecast that reads a map.
    """

    cameras: tuple[Camera, ...]
    images: tuple[ImageSource, ...]
    world_from_key: Pose | None = None
    scene: str = ""
    timestamp_us: int | None = None
    token: str = ""
    road_mask: Path | None = None

    def __post_init__(self) -> None:
        if not self.cameras or len(self.cameras) != len(self.images):
            raise InputError(
                f"frame '{self.token}' has {len(self.cameras)} cameras and {len(self.images)} "
                "images; it needs at least one camera, and an image for each"
            )

    def transformed(self, new_from_key: Pose) -> "Frame":
        """The same moment in another key frame."""
        pose = self.world_from_key and self.world_from_key @ new_from_key.inverse()
        cameras = tuple(camera.transformed(new_from_key) for camera in self.cameras)
        return replace(self, cameras=cameras, world_from_key=pose)

    def of_cameras(self, names: list[str]) -> "Frame":
        """With only these, in this order."""
        rows = [[camera.name for camera in self.cameras].index(name) for name in names]
        cameras, images = (tuple(each[row] for row in rows) for each in (self.cameras, self.images))
        return replace(self, cameras=cameras, images=images)  # type: ignore[arg-type]

    def follows(self, earlier: "Frame") -> bool:
        """Whether this frame continues the same drive."""
        if None in (self.world_from_key, earlier.world_from_key) or self.scene != earlier.scene:
            return False
        if self.timestamp_us is None or earlier.timestamp_us is None:
            return True
        return 0 < self.timestamp_us - earlier.timestamp_us <= MAX_GAP_US
