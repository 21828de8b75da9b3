"""Vertex colours from the cameras."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from tqdm import tqdm

from surround.data.frame import ImageSource
from surround.data.images import read_image
from surround.data.nuscenes import NuScenes
from surround.fusion.tiles import rows_by_key
from surround.geometry import Camera, Pose
from surround.geometry.camera import in_image
from surround.mesh import Mesh
from surround.mesh.files import COLORS
from surround.mesh.raster import rasterize
from surround.mesh.street import Street

WIDTH = 800
BODYWORK = 0.1
"""The share of each image, at its bottom, that may show the car itself."""
BLOCK = 40.0
"""Metres. A frame colours the square of this size that it is in, and the eight around that."""


def colored(street: Street, scene: NuScenes) -> Street:
    """Near views count most. A vertex that no camera sees takes the nearest one's colour."""
    meshes = [street.still, *(body.mesh for body in street.bodies)]
    sums = {id(mesh): np.zeros((len(mesh.vertices), 4)) for mesh in meshes}
    blocks = rows_by_key((street.still.vertices[street.still.faces[:, 0], :2] // BLOCK).astype(int))
    for i, ego in enumerate(tqdm(street.ego, "colour", unit="frame", leave=False)):
        x, y = (ego[:2, 3] // BLOCK).astype(int).tolist()
        near = [
            blocks.get((x + a, y + b), np.zeros(0, int)) for a in (-1, 0, 1) for b in (-1, 0, 1)
        ]
        used, faces = np.unique(street.still.faces[np.concatenate(near)], return_inverse=True)
        placed, frame = street.placed(i), scene[i]
        still = Mesh(street.still.vertices[used], faces, street.still.labels[used])
        whole = Mesh.join([still, *(mesh for _, mesh in placed)])
        seen = np.zeros((len(whole.vertices), 4))
        for camera, image in zip(frame.cameras, frame.images, strict=True):
            _look(whole, camera.transformed(Pose(ego)), image, seen)
        ends = np.cumsum([len(used), *(len(mesh.vertices) for _, mesh in placed)])
        on_still, *on_bodies = np.split(seen, ends[:-1])
        sums[id(street.still)][used] += on_still
        for (body, _), own in zip(placed, on_bodies, strict=True):
            sums[id(body.mesh)] += own
    return street.map(lambda mesh: _with_colors(mesh, sums[id(mesh)]))


def _look(mesh: Mesh, camera: Camera, image: ImageSource, sums: np.ndarray) -> None:
    """Adds the weighted colour, and the weight, of each vertex that the camera sees."""
    width = min(WIDTH, camera.width)
    small = camera.at_width(width)
    colors = np.asarray(read_image(image, camera, (small.height, width))).reshape(-1, 3)
    pixels, depths = small.project(mesh.vertices)
    rows = np.flatnonzero(in_image(pixels, depths, round(small.height * (1 - BODYWORK)), width))
    pixel, depths = (pixels[rows] + 0.5).astype(int) @ (1, width), depths[rows]
    is_seen = depths < 1.03 * rasterize(mesh, small).distance[pixel] + 0.2
    weighted = np.column_stack([colors[pixel], np.ones(len(rows))]) / depths[:, None] ** 4
    sums[rows[is_seen]] += weighted[is_seen]


def _with_colors(mesh: Mesh, sums: np.ndarray) -> Mesh:
    is_seen = sums[:, 3] > 0
    if not is_seen.any():
        return replace(mesh, colors=COLORS[mesh.labels])
    _, nearest = KDTree(mesh.vertices[is_seen]).query(mesh.vertices[~is_seen])
    sums[~is_seen] = sums[is_seen][nearest]
    return replace(mesh, colors=np.rint(sums[:, :3] / sums[:, 3:]).astype(np.uint8))
