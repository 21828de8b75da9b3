"""A town's streets: a square grid on a flat plan, which is then bent and draped over hills.

Everything is laid out on the plan, where a street is a rectangle. Only `Plan.to_world` knows of
curves and slopes.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from surround.geometry import Pose

STREETS = 3
"""Along each axis."""
BLOCK_LENGTH = (75.0, 115.0)
APPROACH = 4.5
"""From the kerb of a crossing street to the stop line."""
PARKING, SHOULDER = 2.7, 1.0
MAX_SLOPE = 0.05
BORDER = 70.0
"""The least x and y of any street in the world, since nuScenes' maps start at the origin."""


@dataclass(frozen=True, eq=False)
class Street:
    """It runs along `axis` of the plan, at `position` on the other. Widths are of one side."""

    axis: int
    position: float
    median: float
    lanes: int
    lane_width: float
    shoulder: float
    sidewalk: float

    @classmethod
    def draw(cls, rng: Generator, axis: int, position: float) -> Street:
        return cls(
            axis,
            position,
            median=rng.uniform(0.7, 1.6) * (rng.random() < 0.3),
            lanes=1 + (rng.random() < 0.3),
            lane_width=rng.uniform(3.2, 3.9),
            shoulder=PARKING if rng.random() < 0.75 else SHOULDER,
            sidewalk=rng.uniform(3.0, 4.5),
        )

    @property
    def kerb(self) -> float:
        return self.median + self.lanes * self.lane_width + self.shoulder

    @property
    def edge(self) -> float:
        """Where the sidewalk ends."""
        return self.kerb + self.sidewalk

    def point(self, along: ArrayLike, across: ArrayLike) -> np.ndarray:
        """[..., 2] on the plan."""
        both = np.broadcast_arrays(along, np.add(self.position, across))
        return np.stack(both[:: -1 if self.axis else 1], -1)

    def rectangle(self, along: ArrayLike, across: ArrayLike) -> np.ndarray:
        """[2, 2]: the lower and upper corners of the part of the plan between two pairs."""
        return np.sort(self.point(along, across), axis=0)


@dataclass(frozen=True, eq=False)
class Stretch:
    """A street between the stop lines of two streets that cross it."""

    street: Street
    before: Street
    after: Street

    @property
    def span(self) -> tuple[float, float]:
        before, after = self.before, self.after
        return before.position + before.kerb + APPROACH, after.position - after.kerb - APPROACH

    def side(self, direction: int) -> int:
        """The sign of `across` on the right of someone who travels in `direction` (1 or -1)."""
        return direction if self.street.axis else -direction


@dataclass(frozen=True, eq=False)
class Plan:
    """The streets, and how they are bent.

    Attributes:
        streets: those along x, and those along y.
        bends: [2, STREETS - 1] how far each axis's streets swerve within each block.
        hills: [K, 4] waves, each with two wave numbers, a phase and a height.
        yaw: of the plan in the world.
    """

    streets: tuple[list[Street], list[Street]]
    bends: np.ndarray
    hills: np.ndarray
    yaw: float

    @classmethod
    def draw(cls, rng: Generator) -> Plan:
        along_x, along_y = (
            [Street.draw(rng, axis, at) for at in rng.uniform(*BLOCK_LENGTH, STREETS).cumsum()]
            for axis in (0, 1)
        )
        bends = rng.uniform(-13, 13, (2, STREETS - 1)) * (rng.random((2, STREETS - 1)) < 0.6)
        bearing, number = rng.uniform(0, 2 * np.pi, 2), 2 * np.pi / rng.uniform(130, 260, 2)
        waves = number * np.cos(bearing), number * np.sin(bearing), rng.uniform(0, 2 * np.pi, 2)
        hills = np.stack([*waves, rng.uniform(0, MAX_SLOPE / 2**0.5, 2) / number], 1)
        return cls((along_x, along_y), bends, hills, rng.uniform(-np.pi, np.pi))

    @cached_property
    def stretches(self) -> list[Stretch]:
        return [
            Stretch(street, *ends)
            for axis in (0, 1)
            for street in self.streets[axis]
            for ends in itertools.pairwise(self.streets[1 - axis])
        ]

    def ends(self, street: Street) -> tuple[Street, Street]:
        """The first and last streets that cross this one."""
        return self.streets[1 - street.axis][0], self.streets[1 - street.axis][-1]

    def to_world(self, points: np.ndarray, level: ArrayLike = 0.0) -> np.ndarray:
        """[..., 2] points of the plan to [..., 3], at `level` above the road."""
        return self._world_from_bent.apply(self._bent(points, level))

    def poses(
        self, points: np.ndarray, heading: np.ndarray, level: ArrayLike, upright: ArrayLike
    ) -> np.ndarray:
        """[..., 4, 4] world-from-body for things at `points` that face along `heading` [..., 2].

        What is not `upright` leans with the slope.
        """
        here, step = self.to_world(points, level), 0.1
        ahead, left = (
            self.to_world(points + step * way, level) - self.to_world(points - step * way, level)
            for way in (heading, heading[..., ::-1] * (-1, 1))
        )
        flatten = np.where(np.asarray(upright)[..., None], (1, 1, 0), 1)
        ahead, up = ahead * flatten, np.cross(ahead * flatten, left * flatten)
        axes = np.stack([ahead, np.cross(up, ahead), up], -1)
        matrices = np.tile(np.eye(4), (*points.shape[:-1], 1, 1))
        matrices[..., :3, :3] = axes / np.linalg.norm(axes, axis=-2, keepdims=True)
        matrices[..., :3, 3] = here
        return matrices

    def _bent(self, points: np.ndarray, level: ArrayLike) -> np.ndarray:
        """Streets swerve only between junctions, which therefore stay square."""
        bent = points.astype(float)
        for axis in (0, 1):
            pairs = itertools.pairwise(self.streets[1 - axis])
            for (before, after), swerve in zip(pairs, self.bends[axis], strict=True):
                start, end = before.position + before.edge + 2, after.position - after.edge - 2
                bent[..., 1 - axis] += swerve * ease((points[..., axis] - start) / (end - start))
        height = np.sin(points @ self.hills[:, :2].T + self.hills[:, 2]) @ self.hills[:, 3]
        return np.concatenate([bent, (height + level)[..., None]], -1)

    @cached_property
    def _world_from_bent(self) -> Pose:
        junctions = [(y.position, x.position) for x, y in itertools.product(*self.streets)]
        turned = Pose.from_yaw(self.yaw).apply(self._bent(np.array(junctions), 0))
        return Pose.from_yaw(self.yaw, (*(BORDER - turned.min(axis=0)[:2]), 0))


def ease(share: np.ndarray) -> np.ndarray:
    """From 0 to 1 as `share` goes from 0 to 1, level at both ends."""
    share = share.clip(0, 1)
    return share * share * (3 - 2 * share)
