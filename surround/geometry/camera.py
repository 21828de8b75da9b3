"""Cameras with OpenCV's axes: x right, y down, z ahead, pixel centres at whole numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from surround.errors import InputError
from surround.geometry.lens import Lens, bend, straighten
from surround.geometry.pose import Array, Pose

PLAIN = Lens()
NEAR_PLANE = 0.1
"""Points less than this far ahead of a camera are out of its view."""


def project(intrinsics: Array, points: Array, lens: Array | None = None) -> tuple[Array, Array]:
    """Pixels [..., P, 2] and depths [..., P] of camera-frame points, in NumPy or torch.

    The pixel of a point behind the near plane means nothing: see `in_image`.
    """
    if lens is not None:
        places, depths = bend(lens, points)
        return _affine(intrinsics, places)[..., :2], depths
    scaled = (intrinsics @ points.mT).mT
    return scaled[..., :2] / scaled[..., 2:].clip(min=NEAR_PLANE), scaled[..., 2]


def unproject(inverse_intrinsics: Array, pixels: Array, lens: Array | None = None) -> Array:
    """Camera-frame points [..., P, 3] at depth 1 behind [..., P, 2] pixels; NaN outside a lens."""
    places = _affine(inverse_intrinsics, pixels)
    return places if lens is None else straighten(lens, places)


def _affine(matrix: Array, places: Array) -> Array:
    return places @ matrix[..., :2].mT + matrix[..., None, :, 2]


def in_image(pixels: Array, depths: Array, height: int, width: int) -> Array:
    """Which results of `project` land on the image. NaN does not."""
    u, v = pixels[..., 0] + 0.5, pixels[..., 1] + 0.5
    return (depths >= NEAR_PLANE) & (u >= 0) & (u < width) & (v >= 0) & (v < height)


def patch_centers(rows: int, columns: int, stride: int = 1) -> np.ndarray:
    """The (u, v) centres [rows * columns, 2] of an image's square patches, row by row."""
    return (np.indices((rows, columns))[::-1].reshape(2, -1).T + 0.5) * stride - 0.5


@dataclass(frozen=True, eq=False)
class Camera:
    """One camera at the moment of its exposure, placed in a frame's key frame.

    `intrinsics` is 3x3, for an image of `height` by `width` pixels. Resizing, cropping, flipping
    and turning the image all fold into it, so it need not be triangular. `drift` is the ego at the
    exposure, in the key frame, if that is known.
    """

    name: str
    intrinsics: np.ndarray
    key_from_cam: Pose
    height: int
    width: int
    lens: Lens = PLAIN
    drift: Pose | None = None

    def __post_init__(self) -> None:
        matrix = np.asarray(self.intrinsics, dtype=np.float64)
        # Plain floats, which for so few are several times faster to check.
        a, b, c, d, e, f, *last = matrix.ravel().tolist() if matrix.shape == (3, 3) else [0] * 9
        is_affine = math.dist(last, (0, 0, 1)) < 1e-6
        if not (is_affine and math.isfinite(a + b + c + d + e + f) and a * e != b * d):
            raise InputError(
                f"{self.name}: intrinsics must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], "
                f"not {matrix.tolist()}"
            )
        object.__setattr__(self, "intrinsics", matrix)

    @property
    def bending(self) -> np.ndarray | None:
        """The `lens` for `project` and `unproject`. None keeps straight lines straight."""
        return None if self.lens.is_plain else self.lens.values

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pixels [P, 2] and depths [P] of key-frame points."""
        return project(self.intrinsics, self.key_from_cam.inverse().apply(points), self.bending)

    def sees(self, points: np.ndarray) -> np.ndarray:
        """Which key-frame points lie in the field of view, hidden or not."""
        return in_image(*self.project(points), self.height, self.width)

    def may_see(self, corners: np.ndarray) -> np.ndarray:
        """False for each [N, K, 3] convex shape that lies wholly beyond one side of the view."""
        if self.bending is not None:
            return np.ones(len(corners), bool)
        scaled = self.key_from_cam.inverse().apply(corners) @ self.intrinsics.T
        pixels, depths = scaled[..., :2] + scaled[..., 2:] / 2, scaled[..., 2:]
        beyond = pixels < 0, pixels > depths * (self.width, self.height), depths < 0
        return np.count_nonzero(np.concatenate(beyond, -1).all(axis=1), axis=1) == 0

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """Key-frame steps [P, 3] from the camera's centre, for each metre of depth."""
        own = unproject(np.linalg.inv(self.intrinsics), pixels, self.bending)
        return self.key_from_cam.apply_to_vectors(own)

    def lift(self, pixels: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """The key-frame points [P, 3] at `depths` [P] behind [P, 2] pixels."""
        if self.bending is not None:
            return self.rays(pixels) * depths[:, None] + self.key_from_cam.translation
        to_key = self.key_from_cam.linear @ np.linalg.inv(self.intrinsics)
        rays = to_key[:, :2] @ pixels.T + to_key[:, 2:]
        return (rays * depths + self.key_from_cam.translation[:, None]).T

    def transformed(self, new_from_key: Pose) -> Camera:
        drift = self.drift and new_from_key @ self.drift @ new_from_key.inverse()
        return replace(self, key_from_cam=new_from_key @ self.key_from_cam, drift=drift)

    def pixel_rays(self) -> np.ndarray:
        """`rays` through every pixel, row by row, in float32."""
        own = _own_rays(self.intrinsics.tobytes(), self.lens, self.height, self.width)
        return own @ self.key_from_cam.linear.T.astype(np.float32, "C")

    def warped(self, new_from_old: np.ndarray, height: int, width: int) -> Camera:
        """The camera of this image after a 3x3 affine map of its pixels."""
        return replace(self, intrinsics=new_from_old @ self.intrinsics, height=height, width=width)

    def resized(self, height: int, width: int) -> Camera:
        return self.warped(resize_matrix(width / self.width, height / self.height), height, width)

    def at_width(self, width: int) -> Camera:
        """Resized, in the same shape."""
        return self.resized(max(round(self.height * width / self.width), 1), width)


@lru_cache(maxsize=16)
def _own_rays(intrinsics: bytes, lens: Lens, height: int, width: int) -> np.ndarray:
    camera = Camera("", np.frombuffer(intrinsics).reshape(3, 3), Pose(), height, width, lens)
    return camera.rays(patch_centers(height, width)).astype(np.float32, "C")


def centered_intrinsics(focal: float, height: int, width: int) -> np.ndarray:
    return np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])


def resize_matrix(scale_x: float, scale_y: float) -> np.ndarray:
    """The pixel map of a resize, which keeps the image's corner, at (-0.5, -0.5), in place."""
    return np.array([[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]])


def in_any_view(cameras: tuple[Camera, ...], points: np.ndarray) -> np.ndarray:
    """Which [P, 3] key-frame points lie in at least one camera's field of view."""
    seen = np.zeros(len(points), bool)
    for camera in cameras:
        seen |= camera.sees(points)
    return seen
