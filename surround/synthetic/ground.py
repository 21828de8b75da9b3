"""The ground of a town: roads, kerbs, sidewalks, islands and terrain, and the paint on the road."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from surround.classes import OCCUPANCY_CLASSES
from surround.mesh import Mesh
from surround.synthetic.plan import APPROACH, PARKING, Plan, Stretch
from surround.synthetic.shapes import Paint, Pattern, Shape

CELL = 3.0
"""The longest side of a face near the streets. The mesh then follows the hills to 5 mm."""
OUTSKIRTS = np.array([6, 12, 20, 30, 45, 70, 110, 170, 260])
MARKS_PER_METRE = 12
CROSSING = (0.4, 2.8)
"""Where a pedestrian crossing lies, in metres from the kerb of the street beside it."""


class Patch(NamedTuple):
    rectangle: np.ndarray
    name: str
    level: float
    paint: Paint


class Ground:
    """The plan cut into cells along every patch's edges. Each cell shows its topmost patch."""

    def __init__(self, plan: Plan, rng: Generator) -> None:
        self.plan, self.patches = plan, list(_patches(plan, rng))
        corners = np.concatenate([patch.rectangle for patch in self.patches[1:]])
        self.lines = [_cuts(edges) for edges in corners.T]
        self.cells = np.zeros([len(cuts) - 1 for cuts in self.lines], int)
        for i, patch in enumerate(self.patches[1:], 1):
            (left, right), (low, high) = self._cell_of(patch.rectangle + 1e-3)
            self.cells[left:right, low:high] = i
        self.levels = np.array([patch.level for patch in self.patches])[self.cells]

    def level(self, points: np.ndarray) -> np.ndarray:
        """How far above the road the ground is at [..., 2] points of the plan."""
        return self.levels[self._cell_of(points)]

    def shape(self) -> Shape:
        corners = np.stack(np.meshgrid(*self.lines, indexing="ij"), -1)
        around = corners[:-1, :-1], corners[1:, :-1], corners[1:, 1:], corners[:-1, 1:]
        tops = np.concatenate([np.stack(around, 2), _column(self.levels)], -1)
        quads, owners = [tops.reshape(-1, 4, 3)], [self.cells.ravel()]
        padded = np.pad(self.levels, 1, "edge")
        neighbours = padded[1:-1, :-2], padded[2:, 1:-1], padded[1:-1, 2:], padded[:-2, 1:-1]
        for side, below in enumerate(neighbours):
            steps_down = below < self.levels
            kerbs = tops[steps_down][:, [side, side, (side + 1) % 4, (side + 1) % 4]]
            kerbs[:, 1:3, 2] = below[steps_down][:, None]
            quads.insert(0, kerbs)
            owners.insert(0, self.cells[steps_down])
        order = np.argsort(owner := np.concatenate(owners), kind="stable")
        return self._painted(np.concatenate(quads)[order].reshape(-1, 3), owner[order])

    def marks(self, rng: Generator) -> np.ndarray:
        """Where the road is painted: a boolean picture of the plan, [x, y] from its origin."""
        size = [int(cuts[-len(OUTSKIRTS)] * MARKS_PER_METRE) for cuts in self.lines]
        painted = np.zeros(size, bool)
        for stretch in self.plan.stretches:
            for along, across in _marks(stretch, rng):
                box = np.rint(stretch.street.rectangle(along, across) * MARKS_PER_METRE).astype(int)
                painted[slice(*box[:, 0]), slice(*box[:, 1])] = True
        return painted

    def _painted(self, corners: np.ndarray, owner: np.ndarray) -> Shape:
        faces = 4 * np.arange(len(owner))[:, None, None] + [(0, 1, 2), (0, 2, 3)]
        labels = np.array([OCCUPANCY_CLASSES.index(patch.name) for patch in self.patches], np.uint8)
        paint = np.array([patch.paint for patch in self.patches], np.float32)
        vertices = self.plan.to_world(corners[:, :2], corners[:, 2])
        mesh = Mesh(vertices, faces.reshape(-1, 3), labels[owner.repeat(4)])
        return Shape(mesh, paint[owner.repeat(2)], corners)

    def _cell_of(self, points: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(np.searchsorted(cuts, points[..., i]) - 1 for i, cuts in enumerate(self.lines))


def crossings(stretch: Stretch) -> list[tuple[float, float]]:
    """Where along its street the crossings at a stretch's two ends lie."""
    (start, end), (near, far) = stretch.span, np.subtract(APPROACH, CROSSING)[::-1]
    return [(start - far, start - near), (end + near, end + far)]


def _patches(plan: Plan, rng: Generator) -> Iterator[Patch]:
    """Bottom first."""
    kerb, streets = rng.uniform(0.12, 0.19), [*plan.streets[0], *plan.streets[1]]
    grass = Paint.draw(rng, Pattern.ROUGH, (0.3, 0.9), (0.05, 0.4), (0.15, 0.7), (0.3, 0.7))
    yield Patch(np.zeros((2, 2)), "terrain", kerb, grass)
    for stretch, side in itertools.product(plan.stretches, (-1, 1)):
        if rng.random() < 0.25:
            across = side * stretch.street.edge, side * (stretch.street.edge + 9)
            yield Patch(
                stretch.street.rectangle(stretch.span, across), "other_flat", kerb, _paving(rng)
            )
    for name, level, reach in (("sidewalk", kerb, "edge"), ("driveable_surface", 0.0, "kerb")):
        for street in streets:
            (first, last), half = plan.ends(street), getattr(street, reach)
            along = first.position - getattr(first, reach), last.position + getattr(last, reach)
            paint = (
                Paint.draw(rng, Pattern.TILES, (0.7, 1.3), saturation=(0, 0.3), value=(0.35, 0.85))
                if level
                else Paint.draw(rng, Pattern.ROAD, (0.6, 2), saturation=(0, 0.2), value=(0.2, 0.6))
            )
            yield Patch(street.rectangle(along, (-half, half)), name, level, paint)
    for stretch in plan.stretches:
        if half := stretch.street.median:
            island = stretch.street.rectangle(stretch.span, (-half, half))
            yield Patch(island, "other_flat", kerb, _paving(rng))


def _paving(rng: Generator) -> Paint:
    return Paint.draw(rng, Pattern.STRIPES, (0.9, 1.6), saturation=(0, 0.45), value=(0.3, 0.7))


def _marks(stretch: Stretch, rng: Generator) -> Iterator[tuple[tuple[float, float], ...]]:
    street, (start, end) = stretch.street, stretch.span
    dash, thin, outer = rng.uniform(2, 4), 0.08, street.kerb - street.shoulder
    dashes = [(at, at + dash) for at in np.arange(start, end - dash, dash * rng.uniform(2, 3))]
    for along in dashes if rng.random() < 0.6 else [(start, end)]:
        yield along, (-thin, thin)
    for direction, stop in ((1, end), (-1, start)):
        side = stretch.side(direction)
        yield (stop - 0.2, stop + 0.2), (side * street.median, side * outer)
        yield (start, end), (side * outer - thin, side * outer + thin)
        for lane, along in itertools.product(range(1, street.lanes), dashes):
            between = side * (street.median + lane * street.lane_width)
            yield along, (between - thin, between + thin)
        for at in np.arange(start, end, 6.0) if street.shoulder == PARKING else ():
            yield (at - thin, at + thin), (side * outer, side * street.kerb)
    stripes = np.arange(0.4 - street.kerb, street.kerb - 0.6, 1.1)
    for along, across in itertools.product(crossings(stretch), stripes):
        yield along, (across, across + 0.55)


def _cuts(edges: np.ndarray) -> np.ndarray:
    edges = np.unique(edges.round(6))
    parts = [
        np.linspace(a, b, int(np.ceil((b - a) / CELL)), endpoint=False)
        for a, b in itertools.pairwise(edges)
    ]
    return np.concatenate([edges[0] - OUTSKIRTS[::-1], *parts, edges[-1:], edges[-1] + OUTSKIRTS])


def _column(levels: np.ndarray) -> np.ndarray:
    return np.broadcast_to(levels[..., None, None], (*levels.shape, 4, 1))
