"""A town as a road map."""

import itertools

import numpy as np

from surround.data.road_map import MapLane, RoadMap
from surround.synthetic.ground import crossings
from surround.synthetic.plan import Plan, Street
from surround.synthetic.shapes import Span
from surround.synthetic.town import Town

SPACING = 3.0
"""Metres between the nodes of a line that may bend."""


def road_map(town: Town) -> RoadMap:
    plan = town.plan
    driven = [lane for lane in town.lanes if not lane.is_footpath]
    numbers = {lane: i for i, lane in enumerate(driven)}
    lanes = [
        MapLane(
            plan.to_world(lane.points[[*range(0, len(lane.points) - 2, 3), -1]])[:, :2],
            lane.stretch.street.lane_width,
            is_connector=lane.turn is not None,
            outgoing=[numbers[other] for other in lane.outgoing],
        )
        for lane in driven
    ]
    result = RoadMap([], [], [], [], [], [], lanes)
    for one, other in itertools.product(*plan.streets):
        along = other.position - other.kerb, other.position + other.kerb
        result.junctions.append(_outline(plan, one, along, (-one.kerb, one.kerb)))
    for stretch in plan.stretches:
        street, before, after = stretch.street, stretch.before, stretch.after
        between = before.position + before.kerb, after.position - after.kerb
        start, end = stretch.span
        whole = -street.kerb, street.kerb
        halves = [(-street.kerb, -street.median), (street.median, street.kerb)]
        for along, across in [
            ((between[0], start), whole),
            *(((start, end), each) for each in (halves if street.median else [whole])),
            ((end, between[1]), whole),
        ]:
            result.roads.append(_outline(plan, street, along, across))
        result.road_dividers.append(_line(plan, street, stretch.span, 0))
        for along in crossings(stretch):
            result.crossings.append(_outline(plan, street, along, whole))
        for side, lane in itertools.product((-1, 1), range(1, street.lanes)):
            aside = side * (street.median + lane * street.lane_width)
            result.lane_dividers.append(_line(plan, street, stretch.span, aside))
    for street in (*plan.streets[0], *plan.streets[1]):
        result.walkways.extend(_walkways(plan, street))
    return result


def _walkways(plan: Plan, street: Street) -> list[np.ndarray]:
    """Block by block, but for the unbroken one along the town's outside."""
    (first, last), peers = plan.ends(street), plan.streets[street.axis]
    blocks = [
        (before.position + before.kerb, after.position - after.kerb)
        for before, after in itertools.pairwise(plan.streets[1 - street.axis])
    ]
    whole = [(first.position - first.edge, last.position + last.edge)]
    return [
        _outline(plan, street, along, (side * street.kerb, side * street.edge))
        for side, outermost in ((-1, peers[0]), (1, peers[-1]))
        for along in (whole if street is outermost else blocks)
    ]


def _outline(plan: Plan, street: Street, along: Span, across: Span) -> np.ndarray:
    one, other = (_line(plan, street, along, side) for side in across)
    return np.concatenate([one, other[::-1]])


def _line(plan: Plan, street: Street, along: Span, across: float) -> np.ndarray:
    nodes = np.linspace(*along, int((along[1] - along[0]) / SPACING) + 2)
    return plan.to_world(street.point(nodes, across))[:, :2]
