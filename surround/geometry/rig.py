"""A car's sensors."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from surround.errors import InputError, suggest
from surround.geometry.camera import Camera, centered_intrinsics
from surround.geometry.grid import Triple
from surround.geometry.lens import Lens
from surround.geometry.pose import Pose

LIDAR = "LIDAR_TOP"
USUAL_LIDAR_MOUNT = (0.9858, 0.0, 1.8402)
MAX_DELAY_US = 250_000

NUSCENES_CAMERAS = {
    "CAM_FRONT": (0, (1.7, 0.0, 1.5), 0.79, -35),
    "CAM_FRONT_LEFT": (55, (1.55, 0.5, 1.5), 0.79, -43),
    "CAM_BACK_LEFT": (110, (1.05, 0.5, 1.55), 0.79, -1),
    "CAM_BACK": (180, (0.05, 0.0, 1.55), 0.5, -10),
    "CAM_BACK_RIGHT": (-110, (1.05, -0.5, 1.55), 0.79, -19),
    "CAM_FRONT_RIGHT": (-55, (1.55, -0.5, 1.5), 0.79, -27),
}
"""Degrees to the left, position, focal length in image widths, and milliseconds after the LiDAR."""
PARKING_CAMERAS = {
    "CAM_FRONT": (0, (3.6, 0.0, 0.8)),
    "CAM_LEFT": (90, (2.0, 1.0, 1.1)),
    "CAM_BACK": (180, (-1.0, 0.0, 0.9)),
    "CAM_RIGHT": (-90, (2.0, -1.0, 1.1)),
}
AHEAD_FROM_CAM = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
"""From OpenCV's axes to x ahead, y left and z up."""


def aimed(position: Triple, yaw_deg: float, pitch_deg: float = 0, roll_deg: float = 0) -> Pose:
    """The mount of a camera that is turned to the left, then up, then clockwise as it looks."""
    turn = Rotation.from_euler("ZYX", (yaw_deg, -pitch_deg, roll_deg), degrees=True)
    return Pose.from_parts(turn.as_matrix() @ AHEAD_FROM_CAM, position)


def require_camera_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w .-]*", name) or name == LIDAR:
        raise InputError(f"a camera's name also names its folder, so it cannot be '{name}'")


def _nuscenes_lidar() -> Pose:
    return Pose.from_yaw(-np.pi / 2, (0.94, 0.0, 1.84))


@dataclass(frozen=True, eq=False)
class Rig:
    """Sensors on a car that stands still, so that each camera's `key_from_cam` is its mount.

    Attributes:
        delays_us: by camera name, how long after the LiDAR's timestamp it exposes; 0 if not named.
    """

    cameras: tuple[Camera, ...]
    ego_from_lidar: Pose = field(default_factory=_nuscenes_lidar)
    delays_us: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        names = [camera.name for camera in self.cameras]
        if not names or len(set(names)) < len(names):
            raise InputError(f"a rig needs at least one camera, each with its own name: {names}")
        for name in names:
            require_camera_name(name)
        for name, delay in self.delays_us.items():
            if name not in names:
                raise InputError(f"delays_us: there is no camera '{name}'. {suggest(name, names)}")
            if not abs(delay) <= MAX_DELAY_US:
                raise InputError(f"{name}: a delay is within {MAX_DELAY_US:,} us, unlike {delay}")

    @classmethod
    def like_nuscenes(cls, height: int = 225, width: int = 400) -> Rig:
        """Six level cameras around the roof, which fire in turn as the LiDAR sweeps past."""
        cameras, delays = [], {}
        for name, (degrees, position, widths, delay_ms) in NUSCENES_CAMERAS.items():
            intrinsics = centered_intrinsics(width * widths, height, width)
            mount = aimed(position, degrees)
            cameras.append(Camera(name, intrinsics, mount, height, width))
            delays[name] = 1000 * delay_ms
        return cls(tuple(cameras), delays_us=delays)

    @classmethod
    def four_fisheyes(cls, height: int = 225, width: int = 400) -> Rig:
        """Equidistant lenses of 190 degrees at the bumpers and under the mirrors."""
        focal, lens = width / np.radians(190), Lens("fisheye", fov_deg=190)
        intrinsics = centered_intrinsics(focal, height, width)
        return cls(
            tuple(
                Camera(name, intrinsics, aimed(position, degrees, -10), height, width, lens)
                for name, (degrees, position) in PARKING_CAMERAS.items()
            )
        )

    def exposure_us(self, camera: Camera, timestamp_us: int) -> int:
        return timestamp_us + int(self.delays_us.get(camera.name, 0))
