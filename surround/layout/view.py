"""One camera's layout with its place in the world, and where another sees the same things."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image

from surround.classes import FREE, OCCUPANCY_CLASSES
from surround.data.images import read_image
from surround.data.occupancy import as_labels
from surround.files import open_arrays, read_json, reading, require_version
from surround.geometry import Boxes, Camera, Lens, Pose
from surround.geometry.camera import in_image
from surround.geometry.grid import Triple
from surround.geometry.pose import transform_points

FORMAT_VERSION = 1
OBJECTS_NAME = "objects.json"
SKY_DEPTH = 1e4
SAME_SURFACE = 0.1
"""Two depths are of one surface if they differ by less than this share."""


@dataclass(frozen=True, eq=False)
class LayoutView:
    """A `Layout`'s arrays and `picture` [height, width, 3], with the key frame's `boxes`."""

    camera: Camera
    picture: np.ndarray
    semantics: np.ndarray
    instances: np.ndarray
    depth: np.ndarray
    boxes: Boxes
    world_from_key: Pose

    def points(self) -> np.ndarray:
        """[height * width, 3] in the key frame. A pixel that shows nothing is very far off.

        One outside the lens is NaN.
        """
        depth = np.where(self.semantics == FREE, SKY_DEPTH, self.depth)
        return (
            self.camera.pixel_rays() * depth.reshape(-1, 1) + self.camera.key_from_cam.translation
        )

    def within_boxes(self) -> np.ndarray:
        """[height, width, 3]: each pixel's place in its object's box, from -1 to 1; else 0."""
        places, instances = np.zeros((self.depth.size, 3), np.float32), self.instances.ravel()
        points, boxes = self.points(), self.boxes
        for row in np.flatnonzero(np.isin(boxes.track + 1, instances) & (boxes.track >= 0)):
            pixels = np.flatnonzero(instances == boxes.track[row] + 1)
            own = (points[pixels] - boxes.center[row]) @ boxes.rotation[row]
            places[pixels] = (2 * own / boxes.size[row]).clip(-1, 1)
        return places.reshape(*self.depth.shape, 3)

    def places_in(self, other: "LayoutView") -> np.ndarray:
        """[height, width, 2]: the (u, v) at which `other` shows what each pixel does, or NaN.

        Objects are carried along with their boxes.
        """
        own, instances = self.points(), self.instances.ravel()
        points = (other.world_from_key.inverse() @ self.world_from_key).apply(own)
        tracks, here, there = np.intersect1d(self.boxes.track, other.boxes.track, False, True)
        moves = other.boxes.matrices[there] @ np.linalg.inv(self.boxes.matrices[here])
        for row in np.flatnonzero(np.isin(tracks + 1, instances) & (tracks >= 0)):
            pixels = np.flatnonzero(instances == tracks[row] + 1)
            points[pixels] = transform_points(moves[row], own[pixels])
        places, depths = other.camera.project(points)
        seen = np.flatnonzero(in_image(places, depths, *other.depth.shape))
        column, row = (places[seen] + 0.5).astype(int).T
        is_near = np.abs(other.depth[row, column] - depths[seen]) < SAME_SURFACE * depths[seen]
        semantics = self.semantics.ravel()[seen]
        seen = seen[(other.semantics[row, column] == semantics) & (is_near | (semantics == FREE))]
        found = np.full((len(points), 2), np.nan, np.float32)
        found[seen] = places[seen]
        return found.reshape(*self.depth.shape, 2)


class _Object(msgspec.Struct):
    instance: int
    center: Triple
    length_width_height: Triple
    yaw: float
    kind: str = msgspec.field(name="class")


class _Objects(msgspec.Struct):
    format_version: int
    objects: list[_Object]


def read_objects(folder: Path) -> Boxes:
    """The boxes of a frame's folder of layouts, in its key frame."""
    content = read_json(path := folder / OBJECTS_NAME, _Objects, "list of a layout's objects")
    with reading(path, "list of a layout's objects"):
        require_version(content.format_version, FORMAT_VERSION)
        rows = content.objects
        return Boxes.upright(
            center=[row.center for row in rows],
            size=np.reshape([row.length_width_height for row in rows], (-1, 3)),
            yaw=[row.yaw for row in rows],
            label=[OCCUPANCY_CLASSES.index(row.kind) for row in rows],
            track=[row.instance - 1 for row in rows],
        )


def read_views(folder: Path, names: list[str], world_from_key: Pose) -> list[LayoutView]:
    """The named cameras' layouts, from one frame's folder."""
    boxes, views = read_objects(folder), []
    for name in names:
        with open_arrays(folder / f"{name}.npz", "layout", FORMAT_VERSION) as arrays:
            semantics, instances, depth = (arrays[k] for k in ("semantics", "instances", "depth"))
            if not (semantics.ndim == 2 and semantics.shape == instances.shape == depth.shape):
                raise ValueError("its semantics, instances and depth must be of one size")
            pose, semantics = Pose(arrays["key_from_cam"]), as_labels(semantics)
            (height, width), lens = semantics.shape, Lens.from_row(arrays["lens"])
            camera = Camera(name, arrays["intrinsics"], pose, height, width, lens)
        picture: Image.Image = read_image(folder / f"{name}.png", camera, depth.shape)
        planes = np.asarray(picture), semantics, instances, depth.astype(np.float32)
        views.append(LayoutView(camera, *planes, boxes, world_from_key))
    return views
