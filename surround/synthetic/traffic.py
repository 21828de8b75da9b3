"""Who goes where, and when: following, yielding, braking for turns, and parking."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from surround.synthetic import actors
from surround.synthetic.lanes import Lane
from surround.synthetic.plan import PARKING, ease
from surround.synthetic.shapes import Shape

STEP_S = 0.25
ACCELERATION, BRAKING = 1.8, 2.8
TURNING_SPEED = 4.5
PULL_IN = 13.0
"""Metres over which a car moves from its lane to the kerb."""
EGO_LENGTH = 7.0
"""Its origin is the rear axle, so this is twice the distance from there to its nose."""
VEHICLES = {
    actors.car: (0.48, 4, 12),
    actors.truck: (0.14, 4, 10),
    actors.bus: (0.11, 4, 9),
    actors.motorcycle: (0.15, 4, 12),
    actors.bicycle: (0.12, 3, 6),
}
"""Each kind's share of the traffic, and the range of its cruising speed in m/s."""


@dataclass(eq=False)
class Agent:
    """It has gone `distance` metres along `route`, and is on `route[leg]`. The ego has no shape."""

    shape: Shape | None
    length: float
    cruise: float
    route: list[Lane]
    distance: float
    parks_at: float = math.inf
    leg: int = 0
    history: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.starts = np.cumsum([0, *(lane.length for lane in self.route)]).tolist()
        self.is_walker = self.route[0].is_footpath
        room = min(self.starts[1], self.parks_at) - self.distance - self.length / 2
        self.speed = min(self.cruise, math.sqrt(BRAKING * max(room, 0)))

    def path(self) -> tuple[np.ndarray, np.ndarray]:
        """[T, 2] points of the plan and [T, 2] unit headings, one for each step simulated."""
        reach = max(0.3 * self.length, 0.4)
        behind, here, ahead = self.points(np.add.outer([-reach, 0, reach], self.history))
        return here, (ahead - behind) / np.linalg.norm(ahead - behind, axis=1, keepdims=True)

    def points(self, distances: np.ndarray) -> np.ndarray:
        known = [
            start + lane.distance for start, lane in zip(self.starts, self.route, strict=False)
        ]
        route = np.concatenate([lane.points for lane in self.route])
        points = np.stack([np.interp(distances, np.concatenate(known), x) for x in route.T], -1)
        if math.isfinite(self.parks_at):
            lane, street = self.route[0], self.route[0].stretch.street
            aside = (street.lane_width + street.shoulder) / 2 * lane.heading[::-1] * (1, -1)
            points += ease((distances - self.parks_at + 2) / PULL_IN + 1)[..., None] * aside
        return points


def simulate(lanes: list[Lane], rng: Generator, steps: int) -> list[Agent]:
    """The ego first, and then everyone else, each with a history of `steps` steps."""
    agents = _spawn(lanes, rng, steps * STEP_S)
    claims: dict[Agent, int] = {}
    for _ in range(steps):
        on_lane = defaultdict(list)
        for agent in sorted(agents, key=_progress, reverse=True):
            agent.history.append(agent.distance)
            if agent.distance < agent.parks_at - 1:
                on_lane[agent.route[agent.leg]].append(agent)
        leaders = {a: _leader(a, on_lane) for lane in list(on_lane.values()) for a in lane}
        _update_claims(claims, leaders)
        waiting = _must_wait(claims)
        for agent in agents:
            _advance(agent, leaders.get(agent), agent in waiting)
    return agents


Leader = tuple[Agent, float] | None
"""The next agent ahead, and the gap to it."""


def _spawn(lanes: list[Lane], rng: Generator, seconds: float) -> list[Agent]:
    spacing, crowding = rng.uniform(6, 26), rng.uniform(20, 70)
    kinds, shares = list(VEHICLES), [share for share, *_ in VEHICLES.values()]
    roads = [lane for lane in lanes if lane.turn is None]
    own = rng.choice([i for i, lane in enumerate(roads) if not lane.is_footpath])
    cruise, own_place = rng.uniform(5, 11), rng.uniform(4, roads[own].length - 8)
    agents = [Agent(None, EGO_LENGTH, cruise, _route(roads[own], rng, cruise * seconds), own_place)]
    for i, lane in enumerate(roads):
        at, street = 0.0, lane.stretch.street
        may_park = not lane.is_footpath and lane.is_outermost and street.shoulder == PARKING
        while (at := at + 6 + rng.exponential(crowding if lane.is_footpath else spacing)) < (
            lane.length - 7
        ):
            if i == own and abs(at - own_place) < 14:
                continue
            kind = (
                actors.pedestrian if lane.is_footpath else kinds[rng.choice(len(kinds), p=shares)]
            )
            shape, cruise = kind(rng), rng.uniform(*VEHICLES.get(kind, (0, 0.9, 1.8))[1:])
            parks_at = at + rng.uniform(PULL_IN + 4, 50)
            if (
                may_park
                and kind is actors.car
                and parks_at < lane.length - 5
                and rng.random() < 0.5
            ):
                may_park = False
            else:
                parks_at = math.inf
            route = _route(lane, rng, cruise * seconds)
            agents.append(Agent(shape, shape.size[0], cruise, route, at, parks_at))
            at += 0 if lane.is_footpath else 7
    return agents


def _route(first: Lane, rng: Generator, metres: float) -> list[Lane]:
    """Lanes and connectors by turns. Most drivers go straight on, and most walkers do not cross."""
    route = [first]
    while sum(lane.length for lane in route[1:]) < metres + 30:
        options = route[-1].outgoing
        odds = np.array([3 if bool(each.turn) == first.is_footpath else 1 for each in options])
        connector = options[rng.choice(len(options), p=odds / odds.sum())]
        route += [connector, *connector.outgoing]
    return route


def _progress(agent: Agent) -> float:
    return agent.distance - agent.starts[agent.leg]


def _leader(agent: Agent, on_lane: dict[Lane, list[Agent]]) -> Leader:
    for leg in range(agent.leg, min(agent.leg + 3, len(agent.route))):
        for other in reversed(on_lane.get(agent.route[leg], ())):
            apart = agent.starts[leg] + _progress(other) - agent.distance
            if apart > 0 and other is not agent:
                return other, apart - (agent.length + other.length) / 2
    return None


def _update_claims(claims: dict[Agent, int], leaders: dict[Agent, Leader]) -> None:
    """A claim is on a leg of the route. It is made on the approach, in the order of the queue."""
    for agent, leg in list(claims.items()):
        if agent.distance - agent.length / 2 > agent.starts[leg + 1] - agent.route[leg].inset:
            del claims[agent]
    for agent, leader in leaders.items():
        leg = agent.leg | 1  # connectors are the odd legs
        is_blocked = leader and leader[0] not in claims and leader[1] < _to_stop_line(agent, leg)
        if agent in claims or leg == len(agent.route) or is_blocked or agent.parks_at < math.inf:
            continue
        if -agent.length < _to_stop_line(agent, leg) < 2 + agent.speed**2 / BRAKING:
            claims[agent] = leg


def _must_wait(claims: dict[Agent, int]) -> set[Agent]:
    """First come, first served."""
    taken, waiting = set[Lane](), set()
    for agent, leg in claims.items():
        if not taken.isdisjoint(agent.route[leg].conflicts):
            waiting.add(agent)
        taken.add(agent.route[leg])
    return waiting


def _to_stop_line(agent: Agent, leg: int) -> float:
    inset = agent.route[leg].inset if leg < len(agent.route) else 0
    return agent.starts[leg] + inset - agent.distance - agent.length / 2


def _advance(agent: Agent, leader: Leader, waits: bool) -> None:
    """As fast as it likes, provided that it can still brake for whatever lies ahead."""
    leg, margin = agent.leg | 1, 0.6 if agent.is_walker else 2.0
    limits = [(agent.parks_at - agent.distance, 0.0), (agent.starts[-1] - agent.distance - 1, 0.0)]
    if leader:
        limits.append((leader[1] - margin - 0.6 * agent.speed, leader[0].speed))
    if waits:
        limits.append((_to_stop_line(agent, leg) - margin / 2, 0.0))
    if leg < len(agent.route) and agent.route[leg].turn:
        limits.append((max(_to_stop_line(agent, leg), 0), TURNING_SPEED))
    safe = min(speed**2 + 2 * BRAKING * (room - agent.speed * STEP_S) for room, speed in limits)
    agent.speed = min(math.sqrt(max(safe, 0)), agent.cruise, agent.speed + ACCELERATION * STEP_S)
    agent.distance += agent.speed * STEP_S
    agent.leg += agent.distance >= agent.starts[agent.leg + 1]
