"""Rays against triangles, through Embree."""

from functools import cache
from typing import NamedTuple

import numpy as np
from embreex import mesh_construction, rtcore, rtcore_scene

from surround.geometry.pose import rotation_from_yaw


class Hits(NamedTuple):
    """Where each of R rays first meets a mesh, from either side.

    Attributes:
        face: -1 for a miss, for which only `distance` means anything.
        distance: in lengths of the ray's direction; infinite for a miss.
        u, v: the weights of the face's second and third corners.
        normal: [R, 3], out of the face's front and not of unit length.
    """

    face: np.ndarray
    distance: np.ndarray
    u: np.ndarray
    v: np.ndarray
    normal: np.ndarray


class Caster:
    """Takes one origin [3] or one for each ray, and likewise directions."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        # Embree works in float32, which is too coarse for a map's coordinates. And its bounding
        # boxes are tightest when the streets run along its axes.
        self.middle = vertices[faces[0, 0]] if len(faces) else np.zeros(3)
        self.axes = _main_axes(vertices[faces[:: len(faces) // 2000 + 1]]).astype(np.float32)
        self.scene = rtcore_scene.EmbreeScene(_device())
        if len(faces):
            near = (vertices - self.middle).astype(np.float32) @ self.axes
            mesh_construction.TriangleMesh(self.scene, near, faces.astype(np.int32))

    def cast(self, origins: np.ndarray, directions: np.ndarray) -> Hits:
        found = self.scene.run(*self._rays(origins, directions), output=1)
        face, normal = found["primID"], found["Ng"]
        distance = np.where(face < 0, np.float32(np.inf), found["tfar"])
        with np.errstate(all="ignore"):  # a miss leaves its normal unset
            return Hits(face, distance, found["u"], found["v"], normal @ self.axes.T.copy())

    def blocks(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Whether each ray meets anything, which is quicker to tell than what."""
        return self.scene.run(*self._rays(origins, directions), query="OCCLUDED") >= 0

    def _rays(self, origins: np.ndarray, directions: np.ndarray) -> list[np.ndarray]:
        rays = (x.astype(np.float32, copy=False) for x in (origins - self.middle, directions))
        shape = np.broadcast_shapes((1, 3), origins.shape, directions.shape)
        return [np.broadcast_to(x @ self.axes, shape) for x in rays]


def _main_axes(triangles: np.ndarray) -> np.ndarray:
    """The turn about z, up to a right angle, along which most of the edges' length runs."""
    edges = np.diff(triangles[..., 0] + 1j * triangles[..., 1], axis=1)
    return rotation_from_yaw(np.angle((np.abs(edges) * np.exp(4j * np.angle(edges))).sum()) / 4)


@cache
def _device() -> rtcore.EmbreeDevice:
    return rtcore.EmbreeDevice()
