import numpy as np
import pytest

from surround.geometry import OCC3D_GRID, Boxes
from surround.mesh import mesh_from_boxes
from surround.metrics.motion import MotionScorer
from surround.metrics.true_surface import TrueSurfaceScorer, sights
from tests.small import ring_of_cameras

ROAD, WALL = ((0, 0, -0.5), (70, 70, 1), 11), ((12.5, 0, 2), (1, 8, 4), 15)


def score(*parts, truth=(ROAD, WALL)):
    def seen(parts, **options):
        center, size, label = zip(*parts, strict=True)
        mesh = mesh_from_boxes(Boxes.upright(center, size, 0, label))
        return sights(mesh, ring_of_cameras(), OCC3D_GRID, **options)

    scorer = TrueSurfaceScorer()
    scorer.update(seen(parts), seen(truth, only_visible=True))
    return scorer.compute()


def test_ground_and_the_rest_are_measured_apart():
    assert score(ROAD, WALL)["f_score"] == 1
    scores = score(((0, 0, -0.4), *ROAD[1:]), ((12.2, 0, 2), *WALL[1:]))
    assert scores["ground"]["median_distance"] == pytest.approx(0.1, abs=0.001)
    assert scores["non_ground"]["median_distance"] == pytest.approx(0.3, abs=0.001)
    assert (scores["ground"]["f_score"], scores["non_ground"]["f_score"]) == (1, 0)
    assert scores["non_ground"]["completeness"] == 1


def test_a_hidden_true_face_earns_nothing():
    behind = score(ROAD, ((13.5, 0, 2), *WALL[1:]))["non_ground"]
    assert behind["median_distance"] == pytest.approx(1, abs=0.001)


def test_leaving_things_out_costs_completeness():
    half = score(ROAD, ((12.5, 2.2, 2), (1, 3.6, 4), 15))["non_ground"]
    assert half["median_distance"] < 0.001 and half["completeness"] == pytest.approx(0.5, abs=0.05)
    assert score(ROAD)["non_ground"] == dict(median_distance=None, completeness=0, f_score=0)


def test_only_moving_objects_count_and_a_missed_one_counts_as_still():
    centers = [(5, 0, 1), (0, 9, 1), (-9, 0, 1), (70, 0, 1)]
    truth = Boxes.upright(centers, 1, 0, 4, [(4, 0, 0), (0, 3, 0), (0, 0, 0), (9, 0, 0)])
    velocity = [(9, 9, 0), (3, 0, 0), (5, 5, 0)]
    found = Boxes.upright(
        [(5, 0, 1), (6, 0, 1), centers[2]], 1, 0, 10, velocity, score=[0.2, 0.8, 1]
    )
    scorer = MotionScorer()
    scorer.update(found, truth, OCC3D_GRID)
    assert scorer.compute() == dict(velocity_error=(1 + 3) / 2, speed=3.5, recall=0.5, objects=2)
    scorer.update(found[np.zeros(3, bool)], truth, OCC3D_GRID)
    assert scorer.compute()["velocity_error"] == (1 + 3 + 4 + 3) / 4
