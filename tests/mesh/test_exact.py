import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from surround.classes import FREE
from surround.geometry import Boxes, Pose, Rig, Tracks, VoxelGrid
from surround.geometry.camera import patch_centers
from surround.geometry.pose import quaternion_from_rotation, rotation_from_yaw
from surround.mesh import Mesh, mesh_from_boxes
from surround.mesh.moving import MovingMesh
from surround.mesh.raster import rasterize
from surround.mesh.voxelize import voxelize_mesh

SEEDS = st.integers(0, 10**9)


def soup(triangles):
    count = len(triangles)
    labels = np.arange(count, dtype=np.uint8).repeat(3) % FREE
    return Mesh(np.reshape(triangles, (-1, 3)), np.arange(3 * count).reshape(-1, 3), labels)


@given(SEEDS)
def test_distances_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 120)
    mesh = soup(
        rng.normal(size=(count, 3, 3)) * rng.uniform(0.1, 2) + rng.normal(size=(count, 1, 3)) * 4
    )
    points = rng.normal(size=(30, 3)) * 6
    assert_allclose(
        mesh.distance(points), trimesh.proximity.closest_point_naive(mesh.trimesh, points)[1]
    )


def test_distances_to_a_point_a_line_and_nothing():
    points = np.array([[0.0, 3, 4], [5, 0, 0]])
    assert_allclose(soup([np.zeros((3, 3))]).distance(points), [5, 5])
    assert_allclose(soup([[(-1.0, 0, 0), (1, 0, 0), (2, 0, 0)]]).distance(points), [5, 3])
    assert np.isinf(soup(np.zeros((0, 3, 3))).distance(points)).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_voxel_is_occupied_exactly_if_a_triangle_enters_it(seed):
    grid = VoxelGrid((-1, -1, -0.5), (0.5, 0.5, 0.4), (4, 4, 3))
    triangle = np.random.default_rng(seed).normal(size=(3, 3))
    semantics, aims = voxelize_mesh(soup([triangle]), grid)
    corners = grid.to_voxels(triangle).T
    for index in np.ndindex(grid.shape):
        limits = np.vstack([corners, -corners]), [*np.add(index, 1), *np.negative(index)]
        assert (semantics[index] < FREE) == linprog(np.zeros(3), *limits, [[1, 1, 1]], [1]).success
    assert len(aims) == (semantics < FREE).sum() > 0
    assert_allclose((aims - triangle[0]) @ np.cross(*(triangle[1:] - triangle[0])), 0, atol=1e-9)


def test_rays_meet_a_body_where_its_track_has_taken_it(tmp_path):
    far = np.array([3000.0, 2000, 0])
    cube = mesh_from_boxes(Boxes.upright((0, 0, 0), (4, 2, 2), 0, 4))
    wall = mesh_from_boxes(Boxes.upright(far + np.array([20, 0, 0]), (2, 50, 50), 0, 15))
    turns = quaternion_from_rotation(rotation_from_yaw([0, np.pi / 2])) * [[1], [-1]]
    tracks = Tracks(
        np.array([0, 10**6]), far + np.array([[(8, 0, 0)], [(12, 0, 0)]]), turns[:, None]
    )
    MovingMesh(wall, cube, np.zeros(8, int), tracks).save(tmp_path / "scene.npz")
    scene = MovingMesh.load(tmp_path / "scene.npz")
    ahead = np.array([[1.0, 0, 0], [1, 1, 0], [-1, 0, 0]])

    for time_us, distance in ((0, 6), (500_000, 10 - 2**0.5), (10**6, 11)):
        hits = scene.at(time_us).cast(far, ahead)
        assert_allclose(hits.distance, [distance, 19, np.inf], atol=1e-4)
        assert scene.face_labels[hits.face[:2]].tolist() == [4, 15]
    assert scene.at(0, shown=np.array([False])).cast(far, ahead).distance[0] == pytest.approx(19)
    points = far + np.array([(6, 0, 0), (19, 19, 0)])
    moved = scene.carried(points, hits.face[:2], 0, 10**6)
    assert_allclose(Pose.from_yaw(0, -far).apply(moved), [(12, -2, 0), (19, 19, 0)], atol=1e-6)
    with pytest.raises(ValueError, match="tracks run from"):
        scene.at(10**6 + 1)


@given(SEEDS)
def test_rasterizing_equals_casting_even_through_the_camera(seed):
    rng = np.random.default_rng(seed)
    count, camera = rng.integers(0, 60), Rig.like_nuscenes(18, 31).cameras[seed % 6]
    mesh = soup(rng.normal(size=(count, 3, 3)) * 4 + rng.normal(size=(count, 1, 3)) * 5)
    rays = camera.rays(patch_centers(18, 31))
    drawn, cast = rasterize(mesh, camera), mesh.cast(camera.key_from_cam.translation, rays)
    assert (drawn.face == cast.face).mean() > 0.995
    same = (drawn.face == cast.face) & (cast.face >= 0)
    for ours, theirs in zip(drawn, cast, strict=True):
        assert_allclose(ours[same], theirs[same], rtol=1e-3, atol=1e-3)
    assert np.isinf(drawn.distance[drawn.face < 0]).all()
