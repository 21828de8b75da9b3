import numpy as np
import pytest

from surround.classes import FREE
from surround.geometry import VoxelGrid
from surround.geometry.pose import fan_of_rays
from surround.mesh.beams import trace_sdf, trace_voxels
from surround.metrics.surface import DepthScorer, SurfaceScorer

GRID = VoxelGrid.from_ranges((-12, 12, 0.4), (-12, 12, 0.4), (-12, 12, 0.4))
ORIGIN, DIRECTIONS = np.array([0.1, 0.2, 0.3]), fan_of_rays(np.linspace(-1, 1, 9), 40)


def room(points):
    """The inside of a ball of 8 m around the sensor."""
    return 8 - np.linalg.norm(points - ORIGIN, axis=-1)


def score(depth, found):
    scorer = SurfaceScorer()
    scorer.update(8 * DIRECTIONS, depth, found)
    return scorer.compute()


def test_depth_errors_worked_by_hand():
    scorer = DepthScorer()
    scorer.update(np.array([10.0, 3.0]), np.array([10.0, 2.0]))
    wanted = dict(
        abs_rel=0.25, sq_rel=0.25, rmse=0.5**0.5, delta_1=0.5, delta_2=1, delta_3=1, frames=1
    )
    assert scorer.compute() == pytest.approx(wanted)


def test_chamfer_and_f_score_worked_by_hand():
    scores = score(np.where(np.arange(360) < 90, 8.5, 8.1), np.ones(360, bool))
    assert (scores["chamfer"], scores["f_score"]) == pytest.approx((0.2, 0.75))


def test_a_field_and_its_voxels_are_scored_alike():
    field = score(*trace_sdf(room, GRID, ORIGIN, DIRECTIONS))
    voxels = score(
        *trace_voxels(np.where(room(GRID.centers()) < 0, 15, FREE), GRID, ORIGIN, DIRECTIONS)
    )
    assert field["rmse"] < 1e-3 and field["f_score"] == 1
    assert 0.03 < voxels["rmse"] < 0.2 and voxels["delta_1"] == 1


def test_a_field_that_overstates_distance_is_still_traced():
    depth, found = trace_sdf(lambda points: 5 * room(points), GRID, ORIGIN, DIRECTIONS)
    assert found.all() and np.abs(depth - 8).max() < 1e-3


def test_predicting_nothing_scores_zero_and_ends_at_the_grids_edge():
    field = trace_sdf(lambda points: np.ones(len(points)), GRID, ORIGIN, DIRECTIONS)
    voxels = trace_voxels(np.full(GRID.shape, FREE), GRID, ORIGIN, DIRECTIONS)
    assert np.allclose(field[0], voxels[0], atol=1e-2)
    for scores in (score(*field), score(*voxels)):
        assert scores["f_score"] == scores["delta_3"] == 0 and scores["abs_rel"] > 0.4


def test_sums_do_not_depend_on_how_frames_are_shared_out():
    frames = np.random.default_rng(0).uniform(1, 50, (30, 2, 100))
    whole, *parts = (DepthScorer() for _ in range(4))
    for i, frame in enumerate(frames):
        whole.update(*frame)
        parts[i % 3].update(*frame)
    for part in parts[:2]:
        parts[2].merge(part)
    assert parts[2].compute() == whole.compute()
