"""What the map, and any added lanes, say of each spot of the ground."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from PIL import Image, ImageDraw

from surround.classes import ROAD, SIDEWALK, TERRAIN
from surround.data.maps import MapFiles, read_expansion, read_mask

MARKINGS = ("none", "lane_divider", "road_divider", "ped_crossing")
REACH, LINE_WIDTH = 100.0, 0.15
"""Metres: how far from the car the map is drawn, and how wide its lines are."""

Lane = tuple[np.ndarray, np.ndarray]
"""Its left and right edges, each [P, 2] in the world frame."""


class _Canvas:
    """A square of the world around `middle`, seen from above."""

    def __init__(self, middle: np.ndarray, step: float, fill: int = 0) -> None:
        self.corner, self.step, self.side = middle - REACH, step, round(2 * REACH / step)
        self.image = Image.new("L", (self.side, self.side), fill)
        self.pen, self.fill = ImageDraw.Draw(self.image), fill

    def polygons(self, shapes: Iterable[list[np.ndarray]], value: int) -> None:
        for outline, *holes in shapes:
            if not holes:
                self.pen.polygon(self._pixels(outline), value)
                continue
            stencil = Image.new("1", self.image.size)  # a hole must not erase what lies in it
            for number, ring in enumerate([outline, *holes]):
                ImageDraw.Draw(stencil).polygon(self._pixels(ring), int(number == 0))
            self.image.paste(value, mask=stencil)

    def lines(self, shapes: Iterable[list[np.ndarray]], value: int) -> None:
        for line, *_ in shapes:
            self.pen.line(self._pixels(line), value, round(LINE_WIDTH / self.step))

    def at(self, points: np.ndarray) -> np.ndarray:
        x, y = ((points - self.corner) / self.step).clip(-1, self.side).astype(np.int32).T
        is_on = (np.minimum(x, y) >= 0) & (np.maximum(x, y) < self.side)
        return np.where(is_on, self._values.take(y * self.side + x, mode="clip"), self.fill)

    @cached_property
    def _values(self) -> np.ndarray:
        return np.asarray(self.image)

    def _pixels(self, points: np.ndarray) -> list[float]:
        return ((points - self.corner) / self.step).ravel().tolist()


class Paint:
    """Around the world point `middle` [2]. Each method takes [P, 2] world points."""

    def __init__(self, files: MapFiles, middle: np.ndarray, lanes: Sequence[Lane] = ()) -> None:
        self.files, self.middle, self.lanes = files, middle, lanes
        self._outlines = [[np.concatenate([left, right[::-1]])] for left, right in lanes]

    @property
    def has_roads(self) -> bool:
        """A dataset without a map may have a mask of one pixel, which the devkit asks for."""
        mask, expansion = self.files.mask, self.files.expansion
        return bool(expansion or (mask and read_mask(mask).bits.size > 1))

    def ground(self, points: np.ndarray) -> np.ndarray:
        """The class: what the map leaves out is `TERRAIN`, and all within a mask is `ROAD`."""
        if self.files.expansion or not self.files.mask:
            return self._ground.at(points)
        return np.where(read_mask(self.files.mask).contains(points), ROAD, TERRAIN).astype(np.uint8)

    def in_added_lane(self, points: np.ndarray) -> np.ndarray:
        return self._added.at(points) > 0 if self.lanes else np.zeros(len(points), bool)

    def markings(self, points: np.ndarray) -> np.ndarray:
        """Indices into `MARKINGS`."""
        is_marked = self.files.expansion or self.lanes
        return self._markings.at(points) if is_marked else np.zeros(len(points), np.uint8)

    def _near(self, layer: str) -> list[list[np.ndarray]]:
        path = self.files.expansion
        return read_expansion(path)[layer].near(self.middle, REACH) if path else []

    @cached_property
    def _ground(self) -> _Canvas:
        canvas = _Canvas(self.middle, 0.1, TERRAIN)
        canvas.polygons(self._near("walkway"), SIDEWALK)
        canvas.polygons(self._near("drivable_area"), ROAD)
        return canvas

    @cached_property
    def _added(self) -> _Canvas:
        (canvas := _Canvas(self.middle, 0.1)).polygons(self._outlines, 1)
        return canvas

    @cached_property
    def _markings(self) -> _Canvas:
        canvas = _Canvas(self.middle, 0.05)
        canvas.polygons(self._near("ped_crossing"), MARKINGS.index("ped_crossing"))
        for layer in ("road_divider", "lane_divider"):
            canvas.lines(self._near(layer), MARKINGS.index(layer))
        canvas.polygons(self._outlines, 0)
        edges = ([edge] for lane in self.lanes for edge in lane)
        canvas.lines(edges, MARKINGS.index("lane_divider"))
        return canvas
