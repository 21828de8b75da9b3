"""A frame's key objects, among annotated boxes or detected ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from surround.classes import OCCUPANCY_CLASSES, VEHICLES
from surround.geometry import Boxes, Camera
from surround.geometry.camera import NEAR_PLANE
from surround.vqa.tags import Tag

ROAD_USERS = (*VEHICLES, "pedestrian")
FOCUS, REACH = (7.0, 0.0), 40.0
"""Key objects are those nearest to this place ahead, within so many metres."""
MOVING = 0.5
"""In m/s."""
SIDES = ("front", "front left", "back left", "back", "back right", "front right")


@dataclass(frozen=True)
class KeyObject:
    """`box` holds it alone, and `camera` is the one that its tag names."""

    tag: Tag
    box: Boxes
    camera: Camera

    @property
    def kind(self) -> str:
        return OCCUPANCY_CLASSES[self.box.label[0]].replace("_", " ")

    @property
    def speed(self) -> float:
        return float(np.hypot(*np.nan_to_num(self.box.velocity[0, :2])))

    @property
    def side(self) -> str:
        x, y, _ = self.box.center[0]
        return SIDES[round(np.arctan2(y, x) / (2 * np.pi) * len(SIDES)) % len(SIDES)]

    def info(self) -> dict[str, Any]:
        """As in `key_object_infos`."""
        pixels, depths = self.camera.project(np.vstack([self.box.corners()[0], self.box.center]))
        pixels = pixels[depths > NEAR_PLANE].clip(0, (self.camera.width, self.camera.height))
        return {
            "Category": "Vulnerable road user" if self.kind == "pedestrian" else "Vehicle",
            "Status": "Moving" if self.speed > MOVING else "Stationary",
            "Visual_description": f"{self.kind.capitalize()}.",
            "2d_bbox": np.round([*pixels.min(axis=0), *pixels.max(axis=0)], 1).tolist(),
        }


def key_objects(boxes: Boxes, cameras: Sequence[Camera], count: int) -> list[KeyObject]:
    """Road users whose centres are in view, each tagged in the camera that faces it most."""
    labels = [OCCUPANCY_CLASSES.index(name) for name in ROAD_USERS]
    apart = np.linalg.norm(boxes.center[:, :2] - FOCUS, axis=1)
    is_wanted = np.isin(boxes.label, labels) & boxes.is_sensed & (apart < REACH)
    found: list[KeyObject] = []
    for n in np.flatnonzero(is_wanted)[np.argsort(apart[is_wanted], kind="stable")]:
        box = boxes[n : n + 1]
        views = [(c, c.project(box.center)[0][0]) for c in cameras if c.sees(box.center)[0]]
        if views and len(found) < count:
            camera, pixel = min(views, key=lambda view: abs(view[1][0] / view[0].width - 0.5))
            tag = Tag(f"c{len(found) + 1}", camera.name, *pixel.clip(min=0).round(1).tolist())
            found.append(KeyObject(tag, box, camera))
    return found
