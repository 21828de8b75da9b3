import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from surround.errors import InputError
from surround.geometry import OCC3D_GRID, Boxes, Camera, Pose, Rig, VoxelGrid

vectors = arrays(float, 3, elements=st.floats(-50, 50))
poses = st.builds(
    lambda turn, shift: Pose.from_parts(Rotation.from_rotvec(turn).as_matrix(), shift),
    vectors,
    vectors,
)
similarities = st.builds(
    lambda pose, scale, mirror: pose @ Pose.from_parts(scale * np.diag([1, mirror, 1])),
    poses,
    st.floats(0.5, 2),
    st.sampled_from([-1, 1]),
)
INTRINSICS = np.array([[1266.0, 0, 816], [0, 1260, 491], [0, 0, 1]])


@given(similarities, similarities, vectors)
def test_poses_compose_and_invert(a, b, point):
    assert_allclose((a @ b).apply(point), a.apply(b.apply(point)), atol=1e-9)
    assert_allclose(a.inverse().apply(a.apply(point)), point, atol=1e-9)


@given(similarities, st.floats(0, 1599), st.floats(0, 899), st.floats(0.2, 80))
def test_a_pixel_lifts_and_projects_back(pose, u, v, depth):
    camera = Camera("CAM", INTRINSICS, pose, 900, 1600)
    point = pose.translation + depth * camera.rays(np.array([[u, v]]))
    pixels, depths = camera.project(point)
    assert_allclose([*pixels[0], depths[0]], [u, v, depth], atol=1e-6)
    assert camera.sees(point)[0] and not camera.sees(2 * pose.translation - point)[0]


@given(similarities, st.floats(-3, 3))
def test_a_box_holds_the_same_points_in_any_frame(pose, yaw):
    box = Boxes.upright((1, 2, 0), (4, 2, 1.5), yaw, 4)
    points = np.random.default_rng(0).normal(1, 1.5, (300, 3))
    moved = box.transformed(pose)
    assert box.contains(points).any() and np.linalg.det(moved.rotation[0]) == pytest.approx(1)
    assert_array_equal(moved.contains(pose.apply(points)), box.contains(points))


@given(vectors, arrays(float, 3, elements=st.floats(0.1, 2)), st.tuples(*[st.integers(1, 6)] * 3))
def test_voxel_centres_index_themselves(lower, size, shape):
    grid = VoxelGrid(tuple(lower), tuple(size), shape)
    assert_array_equal(grid.lookup(grid), np.arange(grid.size).reshape(shape))
    assert_allclose(
        grid.to_unit(torch.tensor([grid.lower, grid.upper], dtype=torch.float64)),
        [[-1] * 3, [1] * 3],
        atol=1e-9,
    )


def test_a_point_just_below_the_grid_is_outside_it():
    point = np.array([-40.1, 0, 0])
    assert OCC3D_GRID.index(point)[0] == -1 and not OCC3D_GRID.contains(point)


def test_case_7_lidar_to_ego_to_voxel():
    point = Pose.from_yaw(-np.pi / 2, (0.9, 0, 1.8)).apply((-3.0, 9.3, -1.4))
    assert_allclose(point, (10.2, 3.0, 0.4))
    assert OCC3D_GRID.index(point).tolist() == [125, 107, 3]


def test_case_9_mirroring_and_turning_a_box():
    box = Boxes.upright((10.2, 3, 0), (4, 2, 1.5), 0.3, 4, velocity=(2, 1, 0))
    for pose, wanted in (
        (Pose.from_parts(np.diag([1, -1, 1])), [10.2, -3, -0.3, 2, -1]),
        (Pose.from_yaw(np.pi / 2), [-3, 10.2, 0.3 + np.pi / 2, -1, 2]),
    ):
        moved = box.transformed(pose)
        assert_allclose([*moved.center[0, :2], moved.yaw[0], *moved.velocity[0, :2]], wanted)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Pose.from_parts(np.diag([1, 2, 1])), "shear or stretch"),
        (lambda: Pose.from_parts(np.zeros((3, 3))), "shear or stretch"),
        (lambda: Pose.from_yaw(0, (np.nan, 0, 0)), "finite"),
        (lambda: Pose(Pose.from_yaw(1, (1, 2, 3)).matrix.T), "transposed"),
        (lambda: Camera("CAM", INTRINSICS.T, Pose(), 900, 1600), "CAM: intrinsics"),
        (lambda: VoxelGrid.from_ranges((0, 1, 0.3), (0, 1, 1), (0, 1, 1)), "whole number"),
        (lambda: OCC3D_GRID.with_voxel_size(0.001), "voxels"),
    ],
)
def test_impossible_geometry_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


@given(st.integers(0, 10**9))
def test_a_box_with_any_point_in_view_is_never_culled(seed):
    rng, camera = np.random.default_rng(seed), Rig.like_nuscenes(2, 64).cameras[0]
    boxes = Boxes.upright(rng.normal(0, 20, (50, 3)) * (1, 1, 0.1), 6, rng.uniform(0, 6, 50), 4)
    inner = rng.dirichlet(np.full(8, 0.3), 200) @ boxes.corners()
    is_seen = camera.sees(inner.reshape(-1, 3)).reshape(50, -1).any(1)
    kept = camera.may_see(boxes.corners())
    assert kept[is_seen].all() and kept.mean() < 0.6
