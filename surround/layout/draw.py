"""A stage as one camera sees it."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from surround.classes import FREE, GROUND_LABELS, OTHER_FLAT, PALETTE, ROAD
from surround.geometry import Camera
from surround.layout.paint import MARKINGS, REACH
from surround.layout.stage import Stage
from surround.mesh import Mesh
from surround.mesh.raster import rasterize

SHADES = (1.0, 0.88, 0.76, 0.64)
"""Of its class's colour, by an object's instance number, so that neighbours can be told apart."""
NOSE = 0.15
"""The front of an object, this share of its length, is paler: a box alone hides its heading."""
MARKING_COLORS = ((255, 255, 255), (255, 190, 0), (0, 255, 200))


def _color_codes() -> np.ndarray:
    """By class, then shade, then whether it is the nose; and after those, the markings."""
    shaded = np.array([*PALETTE[:FREE], (0, 0, 0)])[:, None] * np.array(SHADES)[:, None]
    codes = np.stack([shaded, 0.55 * shaded + 0.45 * 255], axis=2).reshape(-1, 3)
    return np.rint(np.concatenate([codes, MARKING_COLORS])).astype(np.uint8)


COLOR_CODES = _color_codes()


class Layout(NamedTuple):
    """Each [height, width]. Where a pixel shows nothing, it is `FREE` and all else is 0.

    Attributes:
        instances: a box's track plus one.
        depth: metres along the camera's axis.
        markings: indices into `MARKINGS`.
        codes: indices into `COLOR_CODES`.
    """

    semantics: np.ndarray
    instances: np.ndarray
    depth: np.ndarray
    markings: np.ndarray
    codes: np.ndarray

    def picture(self) -> Image.Image:
        return Image.fromarray(COLOR_CODES.take(self.codes, axis=0))


class Painter:
    def __init__(self, stage: Stage) -> None:
        self.stage, parts = stage, [stage.still, *stage.objects]
        self.mesh, rows = Mesh.join(parts), np.arange(-1, len(stage.objects), dtype=np.int32)
        self.velocity = np.nan_to_num(stage.boxes.velocity)
        self._vertex_rows = np.repeat(rows[1:], [len(part.vertices) for part in stage.objects])
        # The last is for the face -1, which is a miss.
        self._rows = np.append(np.repeat(rows, [len(part.faces) for part in parts]), -1)

    def draw(self, camera: Camera, delay_s: float = 0.0) -> Layout:
        """Objects are where they have got to by the exposure, `delay_s` after the key frame."""
        stage, vertices = self.stage, self.mesh.vertices.copy()
        vertices[len(stage.still.vertices) :] += delay_s * self.velocity[self._vertex_rows]
        hits = rasterize(Mesh(vertices, self.mesh.faces, self.mesh.labels), camera)
        face, depth = hits.face, hits.distance
        semantics, rows = self.mesh.labels_at(hits), self._rows.take(face)
        if stage.has_backdrop:
            self._add_backdrop(camera, np.flatnonzero(face < 0), semantics, depth)
        depth[semantics == FREE] = 0

        if stage.is_unnamed:
            pixels = np.flatnonzero(semantics == OTHER_FLAT)
            mapped = stage.paint.ground(stage.on_map(_points(camera, pixels, depth[pixels])))
            semantics[pixels] = mapped

        markings = np.zeros(len(face), np.uint8)
        if stage.paint.files.expansion or stage.paint.lanes:
            pixels = np.flatnonzero((semantics >= ROAD) & (semantics <= max(GROUND_LABELS)))
            spots = stage.on_map(_points(camera, pixels, depth[pixels]))
            semantics[pixels[stage.paint.in_added_lane(spots)]] = ROAD
            markings[pixels] = stage.paint.markings(spots) * (semantics[pixels] == ROAD)

        instances, pixels = np.zeros(len(face), np.int32), np.flatnonzero(rows >= 0)
        boxes, own = stage.boxes, rows[pixels]
        instances[pixels] = boxes.track[own] + 1
        middles = boxes.center + delay_s * self.velocity
        ahead = np.vecdot(
            _points(camera, pixels, depth[pixels]) - middles[own], boxes.rotation[own, :, 0]
        )
        codes = semantics * np.uint8(2 * len(SHADES))
        is_nose = ahead > (0.5 - NOSE) * boxes.size[own, 0]
        codes[pixels] += (2 * (instances[pixels] % len(SHADES)) + is_nose).astype(np.uint8)
        codes = np.where(markings > 0, markings + np.uint8(len(COLOR_CODES) - len(MARKINGS)), codes)
        arrays = semantics, instances, depth, markings, codes
        return Layout(*(array.reshape(camera.height, camera.width) for array in arrays))

    def _add_backdrop(
        self, camera: Camera, pixels: np.ndarray, semantics: np.ndarray, depth: np.ndarray
    ) -> None:
        eye = camera.key_from_cam.translation
        rise = _points(camera, pixels, np.ones(1))[:, 2] - eye[2]
        is_down = (rise * REACH < -eye[2]) & (eye[2] > 0)
        pixels, reached = pixels[is_down], -eye[2] / rise[is_down]
        depth[pixels] = reached
        spots = self.stage.on_map(_points(camera, pixels, reached))
        semantics[pixels] = self.stage.paint.ground(spots)


def _points(camera: Camera, pixels: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """In the key frame, behind flat pixel indices."""
    rows, columns = np.divmod(pixels.astype(np.int32), camera.width)
    return camera.lift(np.stack([columns, rows]).T, depths)
