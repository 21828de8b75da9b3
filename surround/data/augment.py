"""Random augmentations, drawn as plain values that cameras and every target then share."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from surround.data.images import Framing
from surround.errors import InputError
from surround.geometry import Pose, VoxelGrid
from surround.geometry.pose import rotation_from_yaw

Chance = Annotated[float, Meta(ge=0, le=1)]
MAX_OFF_CENTRE = 0.125
"""As a share of a grid's side. Beyond it, a mirror would move much of what is seen off the grid."""


@dataclass(frozen=True)
class ImageAugmentation:
    """Ranges for `Framing`: of `zoom`, and of `turn` either way. `flip` is a probability."""

    zoom: tuple[float, float] = (1.0, 1.0)
    flip: Chance = 0.0
    turn_deg: float = 0.0

    def __post_init__(self) -> None:
        if not 0.1 <= self.zoom[0] <= self.zoom[1] <= 10:
            raise InputError(f"zoom must be (least, most) between 0.1 and 10, not {self.zoom}")

    def draw(self, rng: np.random.Generator) -> Framing:
        return Framing(
            zoom=rng.uniform(*self.zoom),
            pan=rng.random(),
            flip=rng.random() < self.flip,
            turn=np.radians(self.turn_deg) * rng.uniform(-1, 1),
        )


@dataclass(frozen=True)
class BevAugmentation:
    """A turn about z, then a scale, then mirrors. `flip` is the probability for x and for y."""

    turn_deg: float = 0.0
    scale: tuple[float, float] = (1.0, 1.0)
    flip: Chance = 0.0

    def __post_init__(self) -> None:
        if not 0 < self.scale[0] <= self.scale[1]:
            raise InputError(f"scale must be (least, most) and positive, not {self.scale}")

    def draw(self, rng: np.random.Generator, grid: VoxelGrid) -> Pose:
        """`augmented_from_key`."""
        is_centred = np.abs(grid.to_voxels(np.zeros(3)) / grid.shape - 0.5)[:2] <= MAX_OFF_CENTRE
        turn = rotation_from_yaw(np.radians(self.turn_deg) * rng.uniform(-1, 1))
        mirror = np.diag([*np.where((rng.random(2) < self.flip) & is_centred, -1, 1), 1])
        return Pose.from_parts(mirror @ turn * rng.uniform(*self.scale))


@dataclass(frozen=True)
class Augmentation:
    image: ImageAugmentation | None = None
    bev: BevAugmentation | None = None
