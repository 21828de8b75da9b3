"""Bending a street, and moving the car in it."""

from dataclasses import dataclass, replace

import numpy as np

from surround.geometry import Boxes, Pose
from surround.geometry.pose import rotation_from_yaw
from surround.layout.edit_file import Bend


@dataclass(frozen=True)
class Arc:
    """Lays the x axis along an arc, and carries what is beside it along. Points are [P, 3]."""

    bend: Bend | None

    def forward(self, points: np.ndarray) -> np.ndarray:
        if not (self.bend and self.bend.turn_deg):
            return points
        flat = points[:, 0] + 1j * points[:, 1]
        along = (flat.real - self.bend.start).clip(0, self.bend.length)
        flat = self._hub + (flat - along - self._hub) * np.exp(1j * along / self._radius)
        return np.column_stack([flat.real, flat.imag, points[:, 2]])

    def backward(self, points: np.ndarray) -> np.ndarray:
        if not (self.bend and self.bend.turn_deg):
            return points
        spoke = points[:, 0] + 1j * points[:, 1] - self._hub
        along = (self._radius * np.angle(1j * spoke * self._radius)).clip(0, self.bend.length)
        flat = self._hub + along + spoke * np.exp(-1j * along / self._radius)
        return np.column_stack([flat.real, flat.imag, points[:, 2]])

    def turns(self, points: np.ndarray) -> np.ndarray:
        """[P, 3, 3]: how what stands at each point is turned."""
        if not (self.bend and self.bend.turn_deg):
            return np.tile(np.eye(3), (len(points), 1, 1))
        along = (points[:, 0] - self.bend.start).clip(0, self.bend.length)
        return rotation_from_yaw(along / self._radius)

    def folds(self, points: np.ndarray) -> np.ndarray:
        """Points so far inside the bend that they would come to lie over others."""
        is_bent = self.bend and self.bend.turn_deg
        return points[:, 1] / self._radius > 0.95 if is_bent else np.zeros(len(points), bool)

    @property
    def _radius(self) -> float:
        """Negative for a bend to the right."""
        assert self.bend
        return self.bend.length / np.radians(self.bend.turn_deg)

    @property
    def _hub(self) -> complex:
        assert self.bend
        return complex(self.bend.start, self._radius)


class Warp:
    """From a key frame to the edited one. The car follows the start frame's arc."""

    def __init__(self, start_from_key: Pose, arc: Arc, key_from_new: Pose) -> None:
        self.start_from_key, self.arc = start_from_key, arc
        straight = start_from_key @ key_from_new
        place = straight.translation[None]
        turned = arc.turns(place)[0] @ straight.linear
        self.start_from_new = Pose.from_parts(turned, arc.forward(place)[0])

    def forward(self, points: np.ndarray) -> np.ndarray:
        bent = self.arc.forward(self.start_from_key.apply(points))
        return self.start_from_new.inverse().apply(bent)

    def backward(self, points: np.ndarray) -> np.ndarray:
        straight = self.arc.backward(self.start_from_new.apply(points))
        return self.start_from_key.inverse().apply(straight)

    def folds(self, points: np.ndarray) -> np.ndarray:
        return self.arc.folds(self.start_from_key.apply(points))

    def boxes(self, boxes: Boxes) -> Boxes:
        """They stay rigid."""
        boxes = boxes.transformed(self.start_from_key)
        turns = self.arc.turns(boxes.center)
        bent = replace(
            boxes,
            center=self.arc.forward(boxes.center),
            rotation=turns @ boxes.rotation,
            velocity=np.einsum("nij,nj->ni", turns, boxes.velocity),
        )
        return bent.transformed(self.start_from_new.inverse())
