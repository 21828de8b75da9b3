"""What a camera's pixels show: the same as casting a ray through each, several times faster."""

import math

import numba
import numpy as np

from surround.geometry import Camera
from surround.mesh.mesh import Mesh
from surround.mesh.rays import Hits

NEAREST = 1e-3
"""What is less than this far ahead of the camera may not be drawn."""


def rasterize(mesh: Mesh, camera: Camera) -> Hits:
    """For each pixel, row by row. `distance` is depth. A lens that bends lines needs the rays."""
    if camera.bending is not None:
        rays = camera.pixel_rays()
        hits = mesh.cast(camera.key_from_cam.translation, np.nan_to_num(rays, nan=1))
        is_blind = np.isnan(rays[:, 0])
        hits.face[is_blind], hits.distance[is_blind] = -1, np.inf
        return hits
    cam_from_key = camera.key_from_cam.inverse()
    scaled = cam_from_key.apply(mesh.vertices) @ camera.intrinsics.T.copy()
    face = np.full((camera.height, camera.width), -1, np.int32)
    nearness, u, v = np.zeros((3, *face.shape), np.float32)
    faces = np.ascontiguousarray(mesh.faces, np.int64)
    _draw(scaled, faces, face, nearness, u, v)
    with np.errstate(divide="ignore"):
        depth = 1 / nearness
    normal = _normals(np.ascontiguousarray(mesh.vertices, np.float64), faces, face.ravel())
    return Hits(face.ravel(), depth.ravel(), u.ravel(), v.ravel(), normal)


@numba.njit(cache=True, error_model="numpy")
def _draw(
    scaled: np.ndarray,
    faces: np.ndarray,
    face: np.ndarray,
    nearness: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
) -> None:
    """Vertices are (x * depth, y * depth, depth). Each one's weight over depth is then linear in
    the pixel, even for a face that passes behind the camera, so nothing needs to be clipped.
    """
    (height, width), lines = face.shape, np.empty((3, 3))
    for f in range(len(faces)):
        left, right, top, bottom = _bounds(scaled, faces, f, width, height)
        if left > right or top > bottom:
            continue
        for k in range(3):
            b, c = faces[f, k - 2], faces[f, k - 1]
            for axis in range(3):
                i, j = axis - 2, axis - 1
                lines[k, axis] = scaled[b, i] * scaled[c, j] - scaled[b, j] * scaled[c, i]
        a = faces[f, 0]
        volume = (
            scaled[a, 0] * lines[0, 0] + scaled[a, 1] * lines[0, 1] + scaled[a, 2] * lines[0, 2]
        )
        if volume == 0:
            continue
        lines /= volume
        ax, bx, cx = lines[0, 0], lines[1, 0], lines[2, 0]
        for y in range(top, bottom + 1):
            ay, by = lines[0, 1] * y + lines[0, 2], lines[1, 1] * y + lines[1, 2]
            cy, was_inside = lines[2, 1] * y + lines[2, 2], False
            for x in range(left, right + 1):
                first, second, third = ax * x + ay, bx * x + by, cx * x + cy
                if min(first, second, third) >= 0:
                    total, was_inside = first + second + third, True
                    if total > nearness[y, x]:
                        face[y, x], nearness[y, x] = f, total
                        u[y, x], v[y, x] = second / total, third / total
                elif was_inside:
                    break


@numba.njit(inline="always", error_model="numpy")
def _bounds(
    scaled: np.ndarray, faces: np.ndarray, f: int, width: int, height: int
) -> tuple[int, int, int, int]:
    """The first and last columns and rows that the face's part ahead of the camera may cover."""
    left, right, top, bottom = float(width), -1.0, float(height), -1.0
    for k in range(3):
        a = faces[f, k]
        for b in (faces[f, k - 1], faces[f, k - 2]):
            x, y, z = scaled[a, 0], scaled[a, 1], scaled[a, 2]
            if z < NEAREST:
                if scaled[b, 2] < NEAREST:
                    continue
                share = (NEAREST - z) / (scaled[b, 2] - z)
                x, y, z = x + share * (scaled[b, 0] - x), y + share * (scaled[b, 1] - y), NEAREST
            left, right = min(left, x / z), max(right, x / z)
            top, bottom = min(top, y / z), max(bottom, y / z)
            if scaled[a, 2] >= NEAREST:
                break
    columns = math.ceil(max(left, 0)), math.floor(min(right, width - 1))
    return columns[0], columns[1], math.ceil(max(top, 0)), math.floor(min(bottom, height - 1))


@numba.njit(cache=True)
def _normals(vertices: np.ndarray, faces: np.ndarray, face: np.ndarray) -> np.ndarray:
    normals = np.zeros((len(face), 3), np.float32)
    for pixel in range(len(face)):
        if face[pixel] >= 0:
            a, b, c = faces[face[pixel], 0], faces[face[pixel], 1], faces[face[pixel], 2]
            for axis in range(3):
                i, j = axis - 2, axis - 1
                one = (vertices[b, i] - vertices[a, i]) * (vertices[c, j] - vertices[a, j])
                other = (vertices[b, j] - vertices[a, j]) * (vertices[c, i] - vertices[a, i])
                normals[pixel, axis] = one - other
    return normals
