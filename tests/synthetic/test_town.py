import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shapely import Polygon, STRtree

from surround.classes import ATTRIBUTES, FREE, OCCUPANCY_CLASSES
from surround.synthetic import actors, props
from surround.synthetic.captions import caption, manoeuvres
from surround.synthetic.plan import MAX_SLOPE, Plan
from surround.synthetic.town import Town
from surround.synthetic.traffic import STEP_S

SECONDS = 24
TIMES_US = range(0, SECONDS * 10**6, 500_000)
PEDESTRIAN = OCCUPANCY_CLASSES.index("pedestrian")


@pytest.fixture(scope="module", params=[0, 1, 2])
def town(request):
    return Town([request.param], SECONDS)


@given(st.integers(0, 10**9))
def test_any_plan_is_gentle_never_folds_and_lies_on_the_map(seed):
    plan = Plan.draw(np.random.default_rng(seed))
    for stretch in plan.stretches:
        street, along = stretch.street, np.linspace(*stretch.span, 60)
        left, right = (plan.to_world(street.point(along, s * street.edge)) for s in (-1, 1))
        steps = np.diff(left, axis=0)
        assert np.abs(steps[:, 2] / np.hypot(*steps[:, :2].T)).max() < 1.5 * MAX_SLOPE
        assert min(left[:, :2].min(), right[:, :2].min()) > 0
        assert Polygon(np.concatenate([left, right[::-1]])[:, :2]).is_valid


@pytest.mark.parametrize(
    "make",
    [
        actors.car,
        actors.bus,
        actors.construction_vehicle,
        actors.bicycle,
        actors.pedestrian,
        props.tree,
        props.clutter,
    ],
)
def test_shapes_are_closed_and_face_outward(make):
    parts = make(np.random.default_rng(0)).mesh.trimesh.split(only_watertight=False)
    assert all(part.is_watertight and part.is_winding_consistent for part in parts)
    assert min(part.volume for part in parts) > 0


def test_a_town_has_every_class(town):
    assert set(town.scene.face_labels) == set(range(FREE))


def test_no_vehicle_touches_anything(town):
    ego = np.array([(-1, -0.9, 0), (3.5, -0.9, 0), (3.5, 0.9, 0), (-1, 0.9, 0)])
    for time_us in TIMES_US:
        boxes = town.boxes(time_us)
        corners = [*boxes.corners()[:, [0, 2, 6, 4]], town.world_from_ego(time_us).apply(ego)]
        outlines = [Polygon(each[:, :2]) for each in corners]
        is_driven = np.append((boxes.track < len(town.agents)) & (boxes.label != PEDESTRIAN), True)
        one, other = STRtree(outlines).query(outlines, "intersects")
        assert not (is_driven[one] & (one != other)).any(), time_us


def test_vehicles_stay_on_the_road_and_go_where_they_point(town):
    road, is_vehicle = town.scene.still, np.array([not agent.is_walker for agent in town.agents])
    for time_us in TIMES_US[::4]:
        boxes = town.movers(time_us)[is_vehicle]
        below = road.cast(boxes.center, np.array([0, 0, -1.0]))
        assert {OCCUPANCY_CLASSES[c] for c in road.face_labels[below.face]} == {"driveable_surface"}
        np.testing.assert_allclose(below.distance, boxes.size[:, 2] / 2, atol=0.04)
        speed = np.linalg.norm(boxes.velocity, axis=1)
        assert (np.vecdot(boxes.velocity, boxes.rotation[..., 0]) >= 0.95 * speed).all()


def test_traffic_turns_brakes_yields_and_keeps_moving(town):
    done = Counter(itertools.chain(*(manoeuvres(town.scene.tracks, t) for t in TIMES_US)))
    assert min(done[each] for each in ("turns left", "turns right", "brakes", "moves off")) > 5
    assert town.agents and np.ptp(town.ego.position, axis=0).max() > 20
    waited_with_nobody_ahead = [
        agent
        for agent in town.agents
        for distance, later in itertools.pairwise(agent.history)
        if distance == later and 0 < agent.starts[1] - distance - agent.length / 2 < 2
    ]
    assert waited_with_nobody_ahead
    speeds = np.diff([agent.history for agent in town.agents]) / STEP_S
    assert np.quantile(-np.diff(speeds) / STEP_S, 0.999) < 8, "no harder than an emergency stop"


def test_cars_park_at_the_kerb(town):
    end = TIMES_US[-1]
    parked = np.flatnonzero(town.has_parked(end - 10**6))
    assert len(parked)
    assert {ATTRIBUTES[a] for a in town.movers(end).attribute[parked]} == {"vehicle.parked"}
    for agent in (town.agents[i] for i in parked):
        street = agent.route[0].stretch.street
        aside = abs(agent.path()[0][-1, 1 - street.axis] - street.position)
        assert aside == pytest.approx(street.kerb - street.shoulder / 2, abs=0.01)


def test_captions_say_what_the_ego_then_does(town):
    for time_us in TIMES_US:
        ahead = town.world_from_ego(time_us).inverse() @ town.world_from_ego(time_us + 3 * 10**6)
        words, (x, y, _) = caption(town, time_us)["ego"], ahead.translation
        assert "turns left" not in words or y > 0
        assert "turns right" not in words or y < 0
        assert "goes straight" not in words or abs(y) < 0.25 * x
