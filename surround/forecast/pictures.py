"""A forecast from straight above: hue for the direction of travel, opacity for occupancy."""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from surround.data.futures import FLOW_STEP_S, Futures
from surround.forecast.field import Forecast
from surround.render.pictures import stack, titled
from surround.render.plans import Plan, birds_eye
from surround.sources import Snapshot

FULL_COLOUR_SPEED = 3.0
"""In m/s. What stands still is white."""
PANELS, VIDEO_FPS = 4, 10
GAZES, GAZE_GAP, GAZE_CHANCE = 12, 3.0, 0.1
"""Offsets are drawn from at most so many peaks, so many metres apart and so likely."""
KEY_RADIUS = 18


class Canvas:
    """Draws over the dimmed `present`, with the outlines of the `truth` where there is one."""

    def __init__(
        self, forecast: Forecast, present: Snapshot, truth: Futures | None = None, width: int = 384
    ) -> None:
        self.forecast, self.truth, self.plan = forecast, truth, Plan(forecast.grid, width)
        self.cells = Plan(forecast.grid, min(2 * forecast.grid.shape[1], width))
        self.ground = birds_eye(present, self.plan).convert("L").point(_dimmed).convert("RGB")

    def sheet(self) -> Image.Image:
        """A few times ahead, and below each, where its likeliest places read the map."""
        times = self.forecast.scope.horizon_s * np.linspace(0, 1, PANELS) ** 1.5
        return stack(list(zip(*(self.at(round(t, 1)) for t in times), strict=True)))

    def film(self) -> Iterator[Image.Image]:
        """In real time at `VIDEO_FPS`."""
        horizon = self.forecast.scope.horizon_s
        for seconds in np.linspace(0, horizon, round(horizon * VIDEO_FPS) + 1):
            yield stack([self.at(seconds)])

    def at(self, seconds: float) -> tuple[Image.Image, Image.Image]:
        """The field, and the attention offsets."""
        queries = self.cells.points(min(seconds, self.forecast.scope.horizon_s))
        chance, flow, _ = map(np.nan_to_num, self.forecast(queries))
        colours = Image.fromarray(_colours(-flow / FLOW_STEP_S)).resize(self.plan.size)
        opacity = Image.fromarray((255 * np.sqrt(chance)).astype(np.uint8)).resize(self.plan.size)
        field = Image.composite(colours, self.ground, opacity)
        gaze = self._with_gaze(field.point(_dimmed), queries, chance)
        self._outline_truth(ImageDraw.Draw(field), seconds)
        key = _key()
        field.paste(key, (field.width - key.width - 4, 4), key)
        return titled(field, f"{seconds:.1f} s ahead"), titled(gaze, "attention offsets")

    def _outline_truth(self, pen: ImageDraw.ImageDraw, seconds: float) -> None:
        for track in self.truth.tracks if self.truth else ():
            center, heading = track.at(seconds)
            signs = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]])
            corners = center + heading * (signs * track.size / 2 @ (1, 1j))
            if np.isfinite(corners).all():
                pixels = self.plan.pixels(np.column_stack([corners.real, corners.imag]))
                pen.polygon(pixels.ravel().tolist(), outline="white")

    def _with_gaze(
        self, picture: Image.Image, queries: np.ndarray, chance: np.ndarray
    ) -> Image.Image:
        """A line to each place that is read, which ends in a dot as large as its attention."""
        highest = ndimage.maximum_filter(chance, max(round(2 * GAZE_GAP * self.cells.scale), 1))
        is_peak = (chance == highest) & (chance > GAZE_CHANCE)
        peaks = queries[is_peak][np.argsort(-chance[is_peak])[:GAZES]]
        pen = ImageDraw.Draw(picture)
        for peak, offsets, shares in zip(peaks, *self.forecast.gaze(peaks), strict=True):
            start = self.plan.pixels(peak).tolist()
            for end, share in zip(self.plan.pixels(peak[:2] + offsets), shares, strict=True):
                pen.line([*start, *end], (round(110 + 145 * share),) * 3)
                pen.circle(end.tolist(), 1 + 4 * share, "yellow")
            pen.circle(start, 3, "black", "white")
        return picture


def _dimmed(level: int) -> int:
    return level // 2


def _colours(velocity: np.ndarray) -> np.ndarray:
    """[H, W, 2] to RGB: red ahead, green to the left, cyan back and violet to the right."""
    x, y = np.moveaxis(velocity, -1, 0)
    hue, depth = np.arctan2(y, x) / (2 * np.pi) % 1, np.hypot(x, y) / FULL_COLOUR_SPEED
    planes = (255 * np.stack([hue, depth.clip(max=1), np.ones_like(hue)])).astype(np.uint8)
    return np.array(Image.merge("HSV", list(map(Image.fromarray, planes))).convert("RGB"))


def _key() -> Image.Image:
    """A wheel of the colours, each in its direction."""
    steps = np.linspace(1, -1, 2 * KEY_RADIUS)
    toward = np.stack(np.meshgrid(steps, steps, indexing="ij"), -1)
    disc = np.uint8(255) * (np.linalg.norm(toward, axis=2) <= 1)
    return Image.fromarray(np.dstack([_colours(FULL_COLOUR_SPEED * toward), disc]))
