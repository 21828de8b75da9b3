import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from surround.data.nuscenes import NuScenes
from surround.data.planes import FLATNESS, plane_normals


def assert_equals_a_tree_and_eigh(points, count=16):
    beams = points / np.linalg.norm(points, axis=1, keepdims=True)
    rows = np.arange(len(points))[::-2]
    patches = points[KDTree(beams).query(beams[rows], count)[1]]
    patches -= patches.mean(axis=1, keepdims=True)
    spread, axes = np.linalg.eigh(patches.mT @ patches)
    ours = plane_normals(points, beams, rows, count)
    is_flat = spread[:, 0] < FLATNESS * spread[:, 1]
    assert np.array_equal(np.isfinite(ours[:, 0]), is_flat)
    np.testing.assert_allclose(np.abs((ours * axes[..., 0]).sum(1)[is_flat]), 1, atol=1e-6)
    return is_flat.mean()


@given(st.integers(16, 1500), st.tuples(*[st.sampled_from([0.02, 1])] * 3), st.integers(0, 99))
def test_any_scatter_over_the_sphere_with_its_poles_and_seam(count, squeeze, seed):
    rays = np.random.default_rng(seed).normal(size=(count, 3)) * squeeze
    assert_equals_a_tree_and_eigh(rays / np.abs(rays).max(axis=1, keepdims=True))  # a cube's walls


def test_a_real_scan(real_sample):
    scan = NuScenes(real_sample).scan(0)
    assert assert_equals_a_tree_and_eigh(scan.points - scan.origin) > 0.5


def test_returns_on_one_spot_or_one_line_have_no_normal():
    for along in (np.zeros(40), np.linspace(-1, 1, 40)):
        points = np.array([5, 1, -1]) + np.outer(along, (0.3, 1, 0.1))
        beams = points / np.linalg.norm(points, axis=1, keepdims=True)
        assert np.isnan(plane_normals(points, beams, np.arange(40), 16)).all()
