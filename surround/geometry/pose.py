"""Transforms between 3D frames, named `target_from_source`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from surround.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")


def transform_points(matrix: Array, points: Array) -> Array:
    """Apply [..., 4, 4] matrices to [..., P, 3] points, in NumPy or torch.

    The result is laid out axis by axis, in which most later steps run several times faster.
    """
    return (matrix[..., :3, :3] @ points.mT + matrix[..., :3, 3:]).mT


def inverted(matrix: Tensor) -> Tensor:
    """The inverses of [..., 3, 3] matrices or [..., 4, 4] poses. torch's waits for the device."""
    columns, inverse = matrix[..., :3, :3].mT, matrix.clone()
    cofactors = columns.roll(-1, -2).cross(columns.roll(-2, -2), dim=-1)
    linear = cofactors / (cofactors * columns).sum(-1, keepdim=True)
    inverse[..., :3, :3], inverse[..., :3, 3:] = linear, -linear @ matrix[..., :3, 3:]
    return inverse


def like(values: Sequence[float], array: Array) -> Array:
    """A constant to use with `array`. `new_tensor` would wait for all that a GPU has yet to do."""
    if isinstance(array, np.ndarray):
        return np.array(values)
    import torch  # loaded already, since there is a tensor

    if torch.compiler.is_compiling():  # nothing of the host's may enter a CUDA graph
        return torch.stack([array.new_full((), value) for value in values])
    return array.new_tensor(values, device="cpu").to(array.device, non_blocking=True)


def rotation_from_quaternion(wxyz: ArrayLike) -> np.ndarray:
    """[..., 3, 3] matrices from [..., 4] quaternions in nuScenes' order."""
    return Rotation.from_quat(np.asarray(wxyz, float)[..., [1, 2, 3, 0]]).as_matrix()


def quaternion_from_rotation(rotation: np.ndarray) -> np.ndarray:
    """[..., 4] quaternions in nuScenes' order from [..., 3, 3] matrices."""
    return Rotation.from_matrix(rotation).as_quat(scalar_first=True)


def rotation_from_yaw(yaw: ArrayLike) -> np.ndarray:
    """[..., 3, 3] turns about z, anticlockwise seen from above."""
    return Rotation.from_rotvec(np.multiply.outer(yaw, [0.0, 0.0, 1.0])).as_matrix()


def yaw_from_rotation(rotation: np.ndarray) -> np.ndarray:
    """[...] headings of the x axes of rotations or of poses, anticlockwise from x."""
    return np.arctan2(rotation[..., 1, 0], rotation[..., 0, 0])


def fan_of_rays(pitches: ArrayLike, azimuths: int) -> np.ndarray:
    """[azimuths * pitches, 3] unit directions, as a spinning LiDAR fires them.

    Rays of one azimuth cross the same columns of a grid, so in this order they cast faster.
    """
    pitch, azimuth = np.meshgrid(pitches, np.radians(np.arange(azimuths) * 360 / azimuths))
    parts = np.cos(pitch) * np.cos(azimuth), np.cos(pitch) * np.sin(azimuth), np.sin(pitch)
    return np.stack(parts, axis=-1).reshape(-1, 3)


@dataclass(frozen=True, eq=False)
class Pose:
    """A 4x4 float64 transform. It is rigid, except that BEV augmentation scales and mirrors."""

    matrix: np.ndarray = field(default_factory=lambda: np.eye(4))

    def __post_init__(self) -> None:
        matrix = np.asarray(self.matrix, dtype=np.float64)
        if matrix.shape != (4, 4) or not np.isfinite(matrix).all():
            raise InputError(f"a pose needs a finite 4x4 matrix, not {matrix.tolist()}")
        if math.dist(matrix[3].tolist(), (0, 0, 0, 1)) > 1e-6:
            raise InputError(f"a pose ends in 0 0 0 1, not {matrix[3].tolist()}; is it transposed?")
        object.__setattr__(self, "matrix", matrix)
        (xx, xy, xz), (_, yy, yz), (_, _, zz) = (self.linear @ self.linear.T).tolist()
        if not max(map(abs, (xy, xz, yz, yy - xx, zz - xx))) < 1e-2 * xx:
            raise InputError(f"a pose cannot shear or stretch, as {self.linear.tolist()} does")

    @classmethod
    def from_parts(cls, linear: ArrayLike, translation: ArrayLike = (0, 0, 0)) -> Pose:
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = linear, translation
        return cls(matrix)

    @classmethod
    def from_quaternion(cls, wxyz: ArrayLike, translation: ArrayLike = (0, 0, 0)) -> Pose:
        return cls.from_parts(rotation_from_quaternion(wxyz), translation)

    @classmethod
    def from_yaw(cls, yaw: float, translation: ArrayLike = (0, 0, 0)) -> Pose:
        return cls.from_parts(rotation_from_yaw(yaw), translation)

    @property
    def linear(self) -> np.ndarray:
        return self.matrix[:3, :3]

    @property
    def translation(self) -> np.ndarray:
        return self.matrix[:3, 3]

    @property
    def scale(self) -> float:
        return float(np.linalg.norm(self.linear[0]))

    @property
    def mirrors(self) -> bool:
        return bool(np.linalg.det(self.linear) < 0)

    def inverse(self) -> Pose:
        return Pose(np.linalg.inv(self.matrix))

    def __matmul__(self, other: Pose) -> Pose:
        return Pose(self.matrix @ other.matrix)

    def apply(self, points: ArrayLike) -> np.ndarray:
        """Move [..., 3] points into the target frame."""
        points = np.asarray(points)
        return transform_points(self.matrix, points.reshape(-1, 3)).reshape(points.shape)

    def apply_to_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Turn [..., 3] directions or velocities into the target frame."""
        return vectors @ self.linear.T.copy()


def mean_pose(poses: Sequence[Pose]) -> Pose:
    """Of rigid poses that are near one another."""
    rotation = Rotation.from_matrix([pose.linear for pose in poses]).mean().as_matrix()
    return Pose.from_parts(rotation, np.mean([pose.translation for pose in poses], axis=0))
