from unittest.mock import patch

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from surround.classes import FREE
from surround.geometry import Boxes, Pose, VoxelGrid
from surround.mesh import (
    Mesh,
    mesh_from_boxes,
    mesh_from_distances,
    mesh_from_sdf,
    mesh_from_voxels,
)
from surround.mesh.cubes import march
from surround.mesh.files import COLORS, load_mesh
from surround.mesh.gltf import LINEAR
from surround.mesh.ground import Ground

GRID = VoxelGrid.from_ranges((0, 6, 0.4), (-2, 2, 0.4), (0, 4.8, 0.4))
CENTER = np.array([3.1, 0.2, 2.0])


def ball(resolution):
    return mesh_from_sdf(
        lambda points: np.linalg.norm(points - CENTER, axis=1) - 1.3,
        lambda points: np.where(points[:, 2] > CENTER[2], 4, 11),
        GRID.with_voxel_size(resolution),
    )


@pytest.mark.parametrize(("resolution", "error"), [(0.4, 0.02), (0.1, 0.002)])
def test_a_ball_is_round_closed_and_faces_outward(resolution, error):
    mesh = ball(resolution)
    assert_allclose(np.linalg.norm(mesh.vertices - CENTER, axis=1), 1.3, atol=error)
    assert mesh.trimesh.is_watertight
    assert (np.vecdot(mesh.trimesh.face_normals, mesh.trimesh.triangles_center - CENTER) > 0).all()


def test_voxels_and_boxes_face_outward_even_when_mirrored():
    semantics = np.full(GRID.shape, FREE)
    semantics[:3, 4:6, 2:5] = 7
    voxels = mesh_from_voxels(semantics, GRID)
    box = mesh_from_boxes(Boxes.upright((0, 0, 0), (1, 2, 3), 0.4, 4))
    assert set(voxels.labels) == {7} and voxels.trimesh.volume > 0.8
    assert_allclose(voxels.trimesh.bounds, [[0, -0.4, 0.8], [1.2, 0.4, 2]], atol=1e-6)
    assert box.transformed(Pose.from_parts(np.diag([1, -1, 1]))).trimesh.volume == pytest.approx(6)


def test_a_glb_is_y_up_and_coloured_by_class(tmp_path):
    ball(0.2).save(tmp_path / "ball.glb")
    scene = trimesh.load_scene(tmp_path / "ball.glb")
    loaded = scene.to_mesh()
    assert set(scene.graph.nodes_geometry) == {"car", "driveable_surface"}
    assert_allclose(loaded.center_mass, (3.1, 2.0, -0.2), atol=0.01)
    assert loaded.volume > 0
    car = scene.geometry["car"].visual
    assert (car.vertex_attributes["color"][:, :3] == LINEAR[COLORS[4]]).all()
    assert car.material.metallicFactor == 0


def test_an_empty_field_gives_an_empty_file(tmp_path):
    mesh = mesh_from_sdf(
        lambda points: np.ones(len(points)), lambda points: np.zeros(len(points), int), GRID
    )
    mesh.save(tmp_path / "empty.glb")
    assert isinstance(mesh, Mesh) and not trimesh.load_scene(tmp_path / "empty.glb").geometry


@given(st.integers(0, 1000), st.sampled_from([0.05, 0.1, 0.13, 0.2]))
def test_the_band_gives_the_dense_grids_surface(seed, resolution):
    rng, asked = np.random.default_rng(seed), []
    balls, pole, radii = rng.uniform(GRID.lower, GRID.upper, (4, 3)), rng.random(2), rng.random(4)

    def sdf(points):
        asked.append(len(points))
        beads = np.linalg.norm(points[:, None] - balls, axis=2) - (0.05 + radii**4)
        thin = np.hypot(*(points[:, :2] - pole).T) - 0.07
        return np.minimum(np.minimum(beads.min(axis=1), thin), points[:, 2] - 0.33)

    with patch("surround.mesh.band.SLAB_POINTS", 2**12):
        ours = mesh_from_sdf(sdf, lambda points: points[:, 0] * 0, GRID, resolution)
    fine, queries = GRID.with_voxel_size(resolution), sum(asked)
    dense = mesh_from_distances(sdf(fine.centers().reshape(-1, 3)).reshape(fine.shape), len, fine)
    assert len(ours.faces) == pytest.approx(len(dense.faces), abs=8)
    assert len(ours.vertices) == pytest.approx(len(dense.vertices), abs=8), "slabs are welded"
    assert KDTree(ours.vertices).query(dense.vertices)[0].max() < 1e-3
    assert resolution > 0.1 or queries < fine.size / 4


@pytest.mark.parametrize("suffix", [".glb", ".ply", ".OBJ"])
def test_files_come_back_z_up_with_their_classes(tmp_path, suffix):
    ball(0.2).save(tmp_path / f"ball{suffix}")
    loaded = load_mesh(tmp_path / f"ball{suffix}")
    assert_allclose(loaded.trimesh.center_mass, CENTER, atol=0.01)
    assert set(loaded.labels[loaded.vertices[:, 2] > 2.3]) == {4}
    assert set(loaded.labels[loaded.vertices[:, 2] < 1.7]) == {11}
    Mesh.empty().save(tmp_path / f"empty{suffix}")
    assert not len(load_mesh(tmp_path / f"empty{suffix}").faces)


def test_the_ground_is_a_sheet_through_its_voxels_or_through_its_points():
    semantics = np.full(GRID.shape, FREE, np.uint8)
    semantics[:, :5, :2], semantics[:, 7:, 1], semantics[3, 3, 8] = 11, 13, 11
    ground = Ground.of(semantics, GRID)
    assert_allclose(ground.height, 0.6)
    assert ground.label[0].tolist() == [11] * 6 + [13] * 4 and ground.apart[0, 5] == 0.4
    assert np.argwhere(ground.rest < FREE).tolist() == [[3, 3, 8]], "a bridge"
    points = GRID.centers()[:, :, 1].reshape(-1, 3) + np.array([0, 0, 0.13])
    assert_allclose(Ground.of(semantics, GRID, points).height, 0.73, atol=1e-3)


@given(st.integers(0, 1000), st.tuples(*[st.integers(2, 9)] * 3))
def test_marching_gives_scikit_images_faces(seed, shape):
    values = np.random.default_rng(seed).normal(size=shape).astype(np.float32)
    values[0, 0, :2] = 1, -1
    vertices, faces = march(values)
    theirs, their_faces, _, _ = marching_cubes(values, 0.0, method="lorensen")
    assert (len(vertices), len(faces)) == (len(theirs), len(their_faces))
    ours, theirs = vertices[faces].reshape(-1, 9), theirs[their_faces].reshape(-1, 9)
    assert KDTree(ours).query(theirs)[0].max() < 1e-3
    values[0] = np.nan
    assert (march(values)[0][:, 0] >= 1).all() and not len(march(values[:1])[1])
