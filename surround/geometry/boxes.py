"""Oriented 3D boxes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import ArrayLike

from surround.classes import DETECTION_LABELS, FREE, NO_ATTRIBUTE
from surround.geometry.grid import VoxelGrid
from surround.geometry.pose import Pose, rotation_from_yaw, yaw_from_rotation

CORNER_SIGNS = np.array(list(itertools.product((-1, 1), repeat=3)))


@dataclass(frozen=True, eq=False)
class Boxes:
    """N boxes in one frame of reference. A box's own x axis points ahead, y left and z up.

    Attributes:
        center: [N, 3] metres; the middle of the box, not its floor.
        size: [N, 3] length, width and height.
        rotation: [N, 3, 3] frame-from-box. Kept whole, since a tilted ego tilts every box.
        velocity: [N, 3] m/s over the ground, on this frame's axes; NaN when unknown.
        label: [N] indices into `OCCUPANCY_CLASSES`.
        attribute: [N] indices into `ATTRIBUTES`, or `NO_ATTRIBUTE`.
        score: [N] confidence; 1 for annotations.
        track: [N] the same number for the same object throughout a scene; -1 when untracked.
        lidar_points, radar_points: [N] annotated returns inside; -1 when not counted.
    """

    center: np.ndarray
    size: np.ndarray
    rotation: np.ndarray
    velocity: np.ndarray
    label: np.ndarray
    attribute: np.ndarray
    score: np.ndarray
    track: np.ndarray
    lidar_points: np.ndarray
    radar_points: np.ndarray

    def matches(self, other: Boxes) -> bool:
        """Whether they are the same objects in the same order, to about a centimetre."""
        if not np.array_equal(self.label, other.label):
            return False
        apart = (
            self.center - other.center,
            self.size - other.size,
            np.sin((self.yaw - other.yaw) / 2),
        )
        return all(np.abs(each).max(initial=0) < 0.01 for each in apart)

    @classmethod
    def upright(
        cls,
        center: ArrayLike,
        size: ArrayLike,
        yaw: ArrayLike,
        label: ArrayLike,
        velocity: ArrayLike = np.nan,
        attribute: ArrayLike = NO_ATTRIBUTE,
        score: ArrayLike = 1.0,
        track: ArrayLike = -1,
    ) -> Boxes:
        """Boxes turned about z only. A value given once applies to all."""
        center = np.asarray(center, float).reshape(-1, 3)
        count = len(center)
        return cls(
            center=center,
            size=np.full((count, 3), size, float),
            rotation=rotation_from_yaw(np.full(count, yaw, float)),
            velocity=np.full((count, 3), velocity, float),
            label=np.full(count, label, np.int64),
            attribute=np.full(count, attribute, np.int64),
            score=np.full(count, score, float),
            track=np.full(count, track, np.int64),
            lidar_points=np.full(count, -1),
            radar_points=np.full(count, -1),
        )

    @classmethod
    def none(cls) -> Boxes:
        return cls.upright(np.zeros((0, 3)), 1, 0, 0)

    @classmethod
    def join(cls, parts: Sequence[Boxes]) -> Boxes:
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.center)

    def __getitem__(self, selection: np.ndarray | slice) -> Boxes:
        return Boxes(*(getattr(self, field.name)[selection] for field in fields(self)))

    @property
    def yaw(self) -> np.ndarray:
        """[N] headings, anticlockwise from x."""
        return yaw_from_rotation(self.rotation)

    @property
    def is_sensed(self) -> np.ndarray:
        """False for boxes known to hold no return, which nuScenes leaves out of its scores."""
        return self.lidar_points + self.radar_points != 0

    @property
    def is_detectable(self) -> np.ndarray:
        """Sensed, and of one of the detection classes."""
        return self.is_sensed & np.isin(self.label, DETECTION_LABELS)

    @property
    def matrices(self) -> np.ndarray:
        """[N, 4, 4] frame-from-box."""
        matrices = np.tile(np.eye(4), (len(self), 1, 1))
        matrices[:, :3, :3], matrices[:, :3, 3] = self.rotation, self.center
        return matrices

    def grown(self, margin: float) -> Boxes:
        return replace(self, size=self.size + 2 * margin)

    def transformed(self, new_from_old: Pose) -> Boxes:
        rotation = new_from_old.linear / new_from_old.scale @ self.rotation
        if new_from_old.mirrors:
            rotation = rotation * (1, -1, 1)  # swap the box's left and right to stay right-handed
        return replace(
            self,
            center=new_from_old.apply(self.center),
            size=self.size * new_from_old.scale,
            rotation=rotation,
            velocity=new_from_old.apply_to_vectors(self.velocity),
        )

    def corners(self) -> np.ndarray:
        """[N, 8, 3], in the order of `CORNER_SIGNS`."""
        return (CORNER_SIGNS * self.size[:, None] / 2) @ self.rotation.mT + self.center[:, None]

    def contains(self, points: np.ndarray) -> np.ndarray:
        """[N, P]: which of [P, 3] points are in or on each box."""
        inside = np.zeros((len(self), len(points)), bool)
        inside[self._pairs(points)[:2]] = True
        return inside

    def owners(self, points: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        """[P]: the box that each point is deepest in, or -1. One of its own label comes first."""
        box, point, local = self._pairs(points)
        remoteness = (np.abs(local) / self.size[box]).max(axis=1)
        if labels is not None:
            remoteness += labels[point] != self.label[box]
        order, owner = np.argsort(-remoteness), np.full(len(points), -1)
        owner[point[order]] = box[order]
        return owner

    def voxels(self, grid: VoxelGrid) -> np.ndarray:
        """[X, Y, Z]: the last box that holds each voxel's centre, or -1."""
        owner = np.full(grid.shape, -1, np.int32)
        for i, corners in enumerate(self.corners()):
            part = grid.around(corners)
            local = (grid.centers(part) - self.center[i]) @ self.rotation[i]
            owner[part][(np.abs(local) <= self.size[i] / 2).all(axis=-1)] = i
        return owner

    def _pairs(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each box and point inside it, with the point in the box's frame."""
        reach = np.linalg.norm(self.size, axis=1) / 2 + 1e-6
        order = np.argsort(points[:, 0])
        first, last = np.searchsorted(points[order, 0], self.center[:, 0] + [-reach, reach])
        box = np.repeat(np.arange(len(self)), last - first)
        point = order[np.arange(len(box)) + (last - np.cumsum(last - first))[box]]
        is_near = np.abs(points[point, 1] - self.center[box, 1]) <= reach[box]
        box, point = box[is_near], point[is_near]
        local = np.einsum("pi,pij->pj", points[point] - self.center[box], self.rotation[box])
        is_inside = (np.abs(local) <= self.size[box] / 2).all(axis=1)
        return box[is_inside], point[is_inside], local[is_inside]


EGO = Boxes.upright((1.3, 0, 0.8), (4.1, 1.8, 1.6), 0, FREE)
"""nuScenes' car, about its rear axle."""
