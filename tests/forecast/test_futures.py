import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surround import NuScenes, Pose
from surround.data.futures import Futures, Scope, Track
from surround.forecast.queries import Queries, lattice
from surround.metrics.forecast import ForecastScorer
from tests.small import GRID

TIMES = np.arange(-1, 11) / 2


def track(x, y, yaw=0.0, size=(4, 2), times=TIMES):
    places = np.column_stack(np.broadcast_arrays(x, y, yaw, times)[:3])
    return Track(0, times, places, np.array(size, float))


STILL_EGO = track(0, 0)
TRAFFIC = Futures([track(2 * TIMES - 8, 4), track(6, -4)], STILL_EGO)


def test_a_box_is_interpolated_and_flows_backward():
    truth = TRAFFIC.at(np.array([[-3.6, 4, 1.25], [-3.4, 4, 1.25], [6, -4, 3.3]]))
    assert truth.occupancy.tolist() == [1, 0, 1] and truth.is_moving.tolist() == [1, 0, 0]
    np.testing.assert_allclose(truth.flow, [[-1, 0], [np.nan] * 2, [0, 0]], atol=1e-6)
    np.testing.assert_allclose(truth.source[0], [-2.5, 0], atol=1e-6)


def test_flow_turns_with_the_box():
    turning = Futures([track(0, 0, np.pi * TIMES)], STILL_EGO)
    np.testing.assert_allclose(turning.at(np.array([[0, 1.5, 0.5]])).flow, [[1.5, -1.5]], atol=1e-6)


def test_time_past_the_end_and_places_out_of_range_are_unknown(long_drive):
    dataset = NuScenes(long_drive)
    queries = np.array([[0, 30, 0.9], [0, 30, 1.1], [0, 60, 0.5], [np.nan, 0, 0]])
    for frames in (dataset, dataset.subset([9])):
        futures = Futures.of(frames, len(frames) - 3 if frames is dataset else 0, Scope(), 50)
        assert np.isnan(futures.at(queries).occupancy).tolist() == [False, True, True, True]


def test_where_a_lost_object_would_be_is_unknown():
    lost = Futures([track(2 * TIMES[:5], 4, times=TIMES[:5])], STILL_EGO)
    truth = lost.at(np.array([[3, 4, 1.5], [8, 4, 4], [3, 4, 4]]))
    np.testing.assert_equal(truth.occupancy, [1, np.nan, 0])


def test_real_tracks_pass_through_their_annotations(real_scoring):
    dataset, scope, found, errors = NuScenes(real_scoring), Scope(), [], []
    for i in range(0, len(dataset) - 8, 5):
        if dataset[i].scene != dataset[i + 6].scene:
            continue
        futures, key_from_world = Futures.of(dataset, i), dataset.world_from_key(i).inverse()
        for j in (i + 1, i + 6):
            boxes = dataset.world_boxes(j).transformed(key_from_world)
            boxes = boxes[np.isin(boxes.label, scope.labels)]
            seconds = (dataset.timestamps_us[j] - dataset.timestamps_us[i]) / 1e6
            if seconds <= scope.horizon_s:
                truth = futures.at(boxes.center * (1, 1, 0) + (0, 0, seconds))
                found += truth.occupancy.tolist()
                errors += np.linalg.norm(truth.flow + boxes.velocity[:, :2] / 2, axis=1).tolist()
    assert len(found) > 500 and set(found) == {1}
    assert np.nanquantile(errors, 0.95) < 0.3


@given(st.floats(-3, 3), st.booleans(), st.floats(0.9, 1.1))
def test_targets_follow_the_augmentation(long_drive, yaw, mirrors, scale):
    cos, sin = np.cos(yaw), np.sin(yaw)
    turn = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ np.diag([1, 1 - 2 * mirrors, 1])
    new_from_key, dataset = Pose.from_parts(scale * turn, (0, 0, 0)), NuScenes(long_drive)
    queries = np.random.default_rng(0).uniform((-25, -25, 0), (25, 25, 4), (4000, 3))
    moved = np.column_stack([new_from_key.apply(queries * (1, 1, 0))[:, :2], queries[:, 2]])
    plain = Futures.of(dataset, 2).at(queries)
    changed = Futures.of(dataset, 2, new_from_key=new_from_key).at(moved)
    assert plain.is_moving.any() and (plain.occupancy == changed.occupancy).all()
    np.testing.assert_allclose(changed.flow, plain.flow @ (scale * turn)[:2, :2].T, atol=1e-4)


def test_weighted_queries_are_a_uniform_sample():
    drawn = Queries(count=4096).draw(TRAFFIC, GRID, Scope(), np.random.default_rng(0))
    occupied = drawn["outcomes"][:, 0]
    share = np.average(occupied, weights=drawn["query_weights"])
    assert occupied.mean() > 0.2 and share == pytest.approx(16 / (28.8 * 19.2), rel=0.1)


def scored(change):
    queries, scorer = lattice(GRID, 0.2, Scope().times_s), ForecastScorer()
    truth = TRAFFIC.at(queries.reshape(-1, 3))
    occupancy, flow = truth.occupancy.reshape(queries.shape[:3]), np.nan_to_num(truth.flow)
    scorer.update(queries, *change(occupancy, flow.reshape(*occupancy.shape, 2)), TRAFFIC)
    return scorer.compute()


def test_the_truth_scores_perfectly():
    scores = scored(lambda occupancy, flow: (occupancy, flow))
    keys = "map", "soft_iou", "grounded_map", "grounded_soft_iou", "map_moving", "ece", "epe"
    assert [scores[key] for key in keys] == pytest.approx([1, 1, 1, 1, 1, 0, 0], abs=1e-3)
    assert list(scores["by_horizon"])[::9] == ["0.5s", "5s"]


def test_scores_of_known_faults():
    timid = scored(lambda occupancy, flow: (occupancy / 2, 0 * flow))
    assert (timid["map"], timid["soft_iou"], timid["epe"]) == pytest.approx((1, 0.5, 1), abs=1e-3)
    assert timid["ece"] == pytest.approx(8 / (28.8 * 19.2), rel=0.06)
    assert timid["grounded_soft_iou"] == pytest.approx(0.5 * 7 / 8, abs=0.01)
    frozen = scored(lambda occupancy, flow: (occupancy[[0] * 11], flow))["by_horizon"]["3s"]
    assert frozen["soft_iou"] == pytest.approx(1 / 3, abs=0.01) and frozen["map_moving"] < 0.02
