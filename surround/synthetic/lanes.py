"""The paths that traffic follows: lanes along each stretch, and connectors across each junction."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.distance import cdist

from surround.synthetic.plan import APPROACH, Plan, Stretch

FOOTPATHS = (1.1, -2.0)
"""Metres from the kerb at which people walk: on the right of the road, and on the left."""
CLEARANCE = 2.9
"""Connectors that come nearer than this cannot be used at the same time."""


@dataclass(eq=False)
class Lane:
    """A directed path, through `points` [P, 2] of the plan that are `distance` [P] metres along.

    Attributes:
        stretch, direction, index: where it lies, counting lanes from the middle. A connector has
            those of the lane that leads into it.
        turn: None but for a connector: 1 to the left, 0 straight on, -1 to the right.
        conflicts: the connectors that cross this one.
    """

    points: np.ndarray
    distance: np.ndarray
    stretch: Stretch
    direction: int
    index: int
    is_footpath: bool
    turn: int | None = None
    outgoing: list[Lane] = field(default_factory=list)
    conflicts: set[Lane] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.length = float(self.distance[-1])

    @property
    def heading(self) -> np.ndarray:
        return np.roll([self.direction, 0], self.stretch.street.axis)

    @property
    def is_outermost(self) -> bool:
        return self.index == self.stretch.street.lanes - 1

    @property
    def inset(self) -> float:
        """How far into a connector one can go without being in anyone's way."""
        return APPROACH - 0.3 if self.is_footpath else 0.0


def lay_lanes(plan: Plan) -> list[Lane]:
    lanes, arriving, leaving = [], defaultdict(list), defaultdict(list)
    for stretch, direction in itertools.product(plan.stretches, (1, -1)):
        start, end = (
            frozenset((stretch.street, crossing))
            for crossing in (stretch.before, stretch.after)[::direction]
        )
        for lane in _along(plan, stretch, direction):
            lanes.append(lane)
            leaving[start].append(lane)
            arriving[end].append(lane)
    for junction, incoming in arriving.items():
        connectors = [
            _connect(plan, lane, other)
            for lane in incoming
            for other in _exits(lane, leaving[junction])
        ]
        for one, other in itertools.combinations(connectors, 2):
            if _is_conflict(one, other):
                one.conflicts.add(other)
                other.conflicts.add(one)
        lanes += connectors
    return lanes


def _along(plan: Plan, stretch: Stretch, direction: int) -> Iterator[Lane]:
    street, (start, end) = stretch.street, stretch.span
    along = np.linspace(start, end, int(end - start))[::direction]
    driven = street.median + street.lane_width * (np.arange(street.lanes) + 0.5)
    walked = np.sign(FOOTPATHS) * street.kerb + FOOTPATHS
    for is_footpath, offsets in ((False, driven), (True, walked)):
        for index, right in enumerate(offsets):
            points = street.point(along, stretch.side(direction) * right)
            yield Lane(points, _distances(plan, points), stretch, direction, index, is_footpath)


def _exits(lane: Lane, leaving: list[Lane]) -> list[Lane]:
    """Drivers turn from and into the lane on that side. Walkers only round their own corner."""

    def is_usual(other: Lane) -> bool:
        turn = _turn(lane, other)
        if lane.is_footpath:
            return other.index == lane.index and turn != (1 if lane.index == 0 else -1)
        if turn == 0:
            return other.index == lane.index
        return all(each.index == 0 if turn > 0 else each.is_outermost for each in (lane, other))

    open_to_it = [
        other
        for other in leaving
        if other.is_footpath == lane.is_footpath and other.stretch is not lane.stretch
    ]
    usual = list(filter(is_usual, open_to_it))
    return usual or [min(open_to_it, key=lambda other: abs(other.index - lane.index))]


def _connect(plan: Plan, lane: Lane, other: Lane) -> Lane:
    start, end, turn = lane.points[-1], other.points[0], _turn(lane, other)
    points = np.linspace(start, end, 24)
    if turn:
        corner = start + lane.heading * ((end - start) @ lane.heading)
        legs = np.linalg.norm([corner - start, end - corner], axis=1)
        reach = 1.0 if lane.is_footpath else legs.min() - 0.1
        share = np.linspace(0, 1, 18)[:, None]
        curve = corner + reach * (share**2 * other.heading - (1 - share) ** 2 * lane.heading)
        before, after = np.linspace(start, curve[0], 4), np.linspace(curve[-1], end, 4)
        points = np.concatenate([before[:-1], curve, after[1:]])
    place = lane.stretch, lane.direction, lane.index, lane.is_footpath
    lane.outgoing.append(Lane(points, _distances(plan, points), *place, turn, [other]))
    return lane.outgoing[-1]


def _is_conflict(one: Lane, other: Lane) -> bool:
    walkers = [lane for lane in (one, other) if lane.is_footpath]
    if len(walkers) == 2 or any(lane.turn for lane in walkers):
        return False
    swing = 1.2 * bool(one.turn or other.turn) * (not walkers)  # a long vehicle's ends
    return bool(cdist(one.points, other.points).min() < CLEARANCE + swing)


def _turn(lane: Lane, other: Lane) -> int:
    (x, y), (next_x, next_y) = lane.heading, other.heading
    return int(x * next_y - y * next_x)


def _distances(plan: Plan, points: np.ndarray) -> np.ndarray:
    steps = np.linalg.norm(np.diff(plan.to_world(points), axis=0), axis=1)
    return np.concatenate([[0], steps.cumsum()])
