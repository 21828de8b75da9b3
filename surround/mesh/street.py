"""A drive as meshes: what stands still, and bodies that move."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from surround.classes import OCCUPANCY_CLASSES
from surround.geometry import Pose
from surround.mesh.mesh import Mesh


@dataclass(frozen=True, eq=False)
class Body:
    """A `mesh` in the frame of its box, and the box's [4, 4] pose in each frame that has it."""

    track: int
    label: int
    size: np.ndarray
    poses: dict[int, np.ndarray]
    mesh: Mesh

    @property
    def name(self) -> str:
        """With its instance number, as in layouts."""
        return f"{OCCUPANCY_CLASSES[self.label]}_{self.track + 1}"


@dataclass(frozen=True, eq=False)
class Street:
    """On the world's axes, in metres from `origin` [3]. One frame's mesh is a street without time.

    Attributes:
        ego: [T, 4, 4] the car's pose at each of `times_us`.
    """

    still: Mesh
    bodies: tuple[Body, ...] = ()
    origin: np.ndarray = field(default_factory=lambda: np.zeros(3))
    times_us: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    ego: np.ndarray = field(default_factory=lambda: np.zeros((0, 4, 4)))

    @property
    def seconds(self) -> np.ndarray:
        return (self.times_us - self.times_us[:1]) / 1e6

    @property
    def face_count(self) -> int:
        return len(self.still.faces) + sum(len(body.mesh.faces) for body in self.bodies)

    def placed(self, frame: int) -> list[tuple[Body, Mesh]]:
        """The bodies that a frame has, each where it then is."""
        present = (body for body in self.bodies if frame in body.poses)
        return [(body, body.mesh.transformed(Pose(body.poses[frame]))) for body in present]

    def map(self, change: Callable[[Mesh], Mesh]) -> Street:
        bodies = tuple(replace(body, mesh=change(body.mesh)) for body in self.bodies)
        return replace(self, still=change(self.still), bodies=bodies)
