"""Furnishing the streets: what is parked at the kerb, and what stands beyond it."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from surround.synthetic import actors, props
from surround.synthetic.plan import PARKING, Plan, Stretch
from surround.synthetic.shapes import Shape

Maker = Callable[[Generator], Shape]

PARKED: dict[Maker, float] = {
    actors.car: 0.3,
    actors.truck: 0.1,
    actors.trailer: 0.12,
    actors.bus: 0.08,
    actors.construction_vehicle: 0.13,
    partial(actors.motorcycle, ridden=False): 0.11,
    partial(actors.bicycle, ridden=False): 0.06,
    props.clutter: 0.1,
}
BY_THE_WALL: dict[Maker, float] = {
    props.tree: 0.45,
    props.clutter: 0.2,
    partial(actors.pedestrian, stride=0.05): 0.2,
    partial(actors.bicycle, ridden=False): 0.15,
}


class Fixture(NamedTuple):
    """A shape at a point of the plan, turned `yaw` from its x axis."""

    shape: Shape
    point: np.ndarray
    yaw: float


class Side(NamedTuple):
    """One side of a stretch: the right of those who travel in `direction`."""

    stretch: Stretch
    direction: int

    def put(self, shape: Shape, along: float, out: float, turn: float = 0) -> Fixture:
        """`out` metres from the middle of the street, facing with the traffic."""
        street = self.stretch.street
        yaw = np.pi / 2 * street.axis + np.pi * (self.direction < 0) + turn
        return Fixture(shape, street.point(along, self.stretch.side(self.direction) * out), yaw)

    def spaced(self, rng: Generator, least: float, most: float) -> np.ndarray:
        start, end = self.stretch.span
        places = start + rng.uniform(least, most, int((end - start) / least)).cumsum() - least / 2
        return places[places < end - 1]


def furnish(plan: Plan, rng: Generator, keep_clear: np.ndarray) -> list[Fixture]:
    """Nothing is parked near the [P, 2] points of the plan to `keep_clear`."""
    fixtures: list[Fixture] = []
    for side in itertools.starmap(Side, itertools.product(plan.stretches, (1, -1))):
        for fixture in _kerbside(side, rng):
            gaps = np.abs(keep_clear - fixture.point)
            gaps[:, side.stretch.street.axis] -= fixture.shape.size[:2].max() / 2 + 1
            if (gaps.max(axis=1) > 2.5).all():
                fixtures.append(fixture)
        fixtures += [*_sidewalk(side, rng), *_frontage(side, rng)]
    return fixtures


def _kerbside(side: Side, rng: Generator) -> Iterator[Fixture]:
    street, (at, end), gap = side.stretch.street, side.stretch.span, rng.uniform(2, 12)
    middle = street.kerb - street.shoulder / 2
    while (at := at + 1 + rng.exponential(gap)) < end - 8:
        if rng.random() < (0.2 if street.shoulder == PARKING else 0.3):
            is_fence, count = rng.random() < 0.5, int(rng.integers(2, 5))
            for along in at + 1 + 2.4 * np.arange(min(count, (end - at - 3) // 2.4)):
                shape = props.barrier(rng) if is_fence else props.traffic_cone(rng)
                yield side.put(shape, along, middle + rng.uniform(-0.1, 0.1), np.pi / 2)
            at += 2.4 * count
        elif street.shoulder == PARKING:
            shape = _pick(PARKED, rng)
            if at + (length := shape.size[0]) < end - 2:
                yield side.put(shape, at + length / 2, middle + 0.1, rng.normal(0, 0.015))
            at += length


def _sidewalk(side: Side, rng: Generator) -> Iterator[Fixture]:
    street = side.stretch.street
    for along in side.spaced(rng, 10, 30):
        yield side.put(props.pole(rng), along, street.kerb + 0.35)
    for along in side.spaced(rng, 5, 16):
        yield side.put(_pick(BY_THE_WALL, rng), along, street.edge, rng.normal(0, 0.15))


def _frontage(side: Side, rng: Generator) -> Iterator[Fixture]:
    """Plot after plot: a building by the street, or one behind a garden."""
    stretch, edge, built_up = side.stretch, side.stretch.street.edge, rng.uniform(0.3, 0.9)
    at = stretch.before.position + stretch.before.edge + 1.5
    end = stretch.after.position - stretch.after.edge - 1.5
    while (length := min(rng.uniform(7, 17), end - at)) > 4:
        middle, depth, setback = at + length / 2, rng.uniform(7, 13), rng.uniform(1.5, 6)
        if rng.random() >= built_up:
            setback += 10
            for along, out in rng.uniform((at, 2), (at + length, 9), (rng.integers(2, 5), 2)):
                plant = props.tree(rng) if rng.random() < 0.5 else props.bush(rng)
                yield side.put(plant, along, edge + out)
            if rng.random() < 0.3:
                yield side.put(props.wall(rng, min(length, 9)), middle, edge + 1.2)
        elif setback > 3.5:
            yield side.put(props.bush(rng), middle + rng.uniform(-2, 2), edge + 1.9)
        yield side.put(props.building(rng, length, depth), middle, edge + setback + depth / 2)
        at += length + rng.choice([0, rng.uniform(1, 5)])


def _pick(odds: dict[Maker, float], rng: Generator) -> Shape:
    return list(odds)[rng.choice(len(odds), p=list(odds.values()))](rng)
