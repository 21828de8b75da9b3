import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from surround.geometry import Boxes, Pose, VoxelGrid
from surround.geometry.heights import recover_heights
from surround.geometry.linking import between, link, moving_tracks

NOTHING = np.zeros((0, 3))


def hill(places, slope, pitch_error=0.0):
    """Flat poses on the plane z = slope * x, what each sees of it, and their true heights."""
    poses, grounds, rng = [], [], np.random.default_rng(0)
    for x, y in places:
        pitch = Rotation.from_euler("y", pitch_error - np.arctan(slope)).as_matrix()
        around = rng.uniform(-15, 15, (4000, 2)) + (x, y)  # noqa: RUF005
        true = Pose.from_parts(pitch, (x, y, slope * x))
        grounds.append(true.inverse().apply(np.column_stack([around, slope * around[:, 0]])))
        poses.append(Pose.from_parts(pitch, (x, y, 0)))
    return poses, grounds, slope * np.array([x - places[0][0] for x, _ in places])


@given(st.floats(-0.12, 0.12), st.floats(0, 6), st.integers(1, 6))
def test_heights_come_from_the_ground_though_the_pitch_is_off(slope, gap, count):
    poses, grounds, true = hill([(600 + gap * i, 900) for i in range(count)], slope, 0.01)
    assert_allclose(recover_heights(poses, grounds), true, atol=0.01)


def test_frames_without_ground_are_placed_by_the_pitch():
    poses, grounds, true = hill([(5 * i, 0) for i in range(5)], 0.08)
    assert_allclose(recover_heights(poses, [NOTHING] * 5), true, atol=1e-6)
    assert_allclose(recover_heights(poses, [*grounds[:2], NOTHING, *grounds[3:]]), true, atol=0.01)


def test_coming_back_to_a_place_removes_the_drift():
    places = [(1, 1), *((40 * i, 50) for i in range(1, 5)), (81, 2)]
    poses, grounds, true = hill([*places, (3, 2)], 0.05, 0.01)
    grounds[1:-1] = [NOTHING] * 5
    poses[2] = Pose.from_yaw(0, poses[2].translation)
    assert abs(recover_heights(poses, [NOTHING] * 7)[-1] - true[-1]) > 0.3
    assert recover_heights(poses, grounds)[-1] == pytest.approx(true[-1], abs=0.01)


def test_detections_keep_their_track_through_a_pass_and_a_miss():
    def at(second):
        centers = [(10 * second, 0, 0), (20 - 10 * second, 1, 0), (12, 0.5, 0)]
        return Boxes.upright(centers, 1, 0, [4, 4, 7], [(10, 0, 0), (-10, 0, 0), (0, 0, 0)])

    frames = [at(0), at(0.5)[::-1], at(1)[1:], at(1.5), at(9)[2:]]
    linked = link(frames, [0, 500_000, 1_000_000, 1_500_000, 9_000_000])
    assert [boxes.track.tolist() for boxes in linked] == [
        [0, 1, 2],
        [2, 1, 0],
        [1, 2],
        [0, 1, 2],
        [3],
    ]
    assert moving_tracks(linked, are_detected=True).tolist() == [0, 1]


def test_a_barrier_whose_annotation_wanders_stands_still():
    frames = [Boxes.upright([(x, 0, 0)] * 2, 1, 0, [1, 7], track=[0, 1]) for x in (0, 1.2)]
    assert moving_tracks(frames).tolist() == [1]


def test_a_box_between_frames_turns_the_short_way():
    before = Boxes.upright([(0, 0, 0), (9, 9, 9)], 1, 3.0, 4, track=[5, 6])
    halfway = between(before, Boxes.upright((4, 0, 0), 1, -3.0, 4, track=5), np.array([0, 10]), 5)
    assert_allclose(halfway.center, [(2, 0, 0)])
    assert abs(halfway.yaw[0]) == pytest.approx(np.pi)


@given(st.integers(0, 1000))
def test_the_ways_to_ask_what_a_box_holds_agree(seed):
    rng, grid = np.random.default_rng(seed), VoxelGrid((-4, -3, -1), (0.5, 0.4, 0.3), (14, 12, 8))
    boxes = Boxes.upright(rng.uniform(-6, 6, (4, 3)) * (1, 1, 0.2), (4, 2, 1), rng.random(4) * 7, 4)
    points = grid.centers().reshape(-1, 3)
    inside = boxes.contains(points)
    for owner in (boxes.owners(points), boxes.voxels(grid).ravel()):
        assert ((owner >= 0) == inside.any(axis=0)).all()
        assert inside[owner[owner >= 0], np.flatnonzero(owner >= 0)].all()
