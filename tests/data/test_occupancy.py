import contextlib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from surround.classes import FREE, OTHER_FLAT, UNKNOWN
from surround.data.occupancy import read_occupancy, write_grid_file
from surround.data.scan import Scan
from surround.data.voxelize import voxelize_scan
from surround.errors import InputError
from surround.geometry import OCC3D_GRID, Pose, VoxelGrid
from surround.geometry.pose import fan_of_rays
from tests.small import labelled


def one_car():
    semantics = np.full(OCC3D_GRID.shape, FREE)
    semantics[125, 107, 3] = 4
    return labelled(semantics, semantics == 4, OCC3D_GRID)


@pytest.mark.parametrize(
    ("pose", "voxel"),
    [
        (Pose.from_parts(np.diag([1, -1, 1])), [125, 92, 3]),
        (Pose.from_yaw(np.pi / 2), [92, 125, 3]),
    ],
)
def test_case_9_labels_and_masks_move_together(pose, voxel):
    moved = one_car().resampled(OCC3D_GRID, pose)
    for array in (moved.semantics != FREE, moved.mask_camera, moved.mask_lidar):
        assert np.argwhere(array).tolist() == [voxel]


def test_a_coarser_and_larger_grid_keeps_thin_things_and_invents_nothing():
    grid = VoxelGrid.from_ranges((-48, 48, 1.6), (-40, 40, 1.6), (-1, 5.4, 1.6))
    coarse = one_car().resampled(grid, Pose()).semantics
    assert np.argwhere(coarse == 4).tolist() == [grid.index(np.array([10.2, 3, 0.4])).tolist()]
    assert (coarse[:5] == UNKNOWN).all() and (coarse[5:-5] != UNKNOWN).all()


def test_official_labels_get_boolean_masks(real_scoring):
    labels = read_occupancy(min(real_scoring.glob("gts/*/*/labels.npz")))
    assert (
        labels.grid == OCC3D_GRID
        and labels.mask_camera.dtype == bool
        and 0 < labels.mask_camera.mean() < 0.2
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (dict(semantics=np.zeros((16, 200, 200), np.uint8)), r"shape \(16, 200, 200\)"),
        (dict(semantics=np.full(OCC3D_GRID.shape, 18)), "holds 18"),
        (dict(semantics=np.zeros(OCC3D_GRID.shape)), "integers"),
        (dict(semantics=np.array([print])), "pickle"),
        (dict(grid_lower=np.zeros(3), format_version=99), "newer"),
    ],
)
def test_bad_labels_are_named(tmp_path, change, cause):
    arrays = dict.fromkeys(
        ("semantics", "mask_lidar", "mask_camera"), np.zeros(OCC3D_GRID.shape, np.uint8)
    )
    np.savez(tmp_path / "labels.npz", **arrays | change)
    with pytest.raises(InputError, match=f"labels.npz.*{cause}"):
        read_occupancy(tmp_path / "labels.npz")


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(at=st.floats(0, 0.999), byte=st.integers(0, 255), cut=st.booleans())
def test_a_damaged_file_is_read_right_or_refused(tmp_path, at, byte, cut):
    path, labels = tmp_path / "labels.npz", labelled(np.arange(18).reshape(3, 3, 2))
    write_grid_file(path, **vars(labels))
    content, at = path.read_bytes(), int(at * path.stat().st_size)
    path.write_bytes(content[:at] + (b"" if cut else bytes([byte]) + content[at + 1 :]))
    with contextlib.suppress(InputError):
        assert_array_equal(read_occupancy(path).semantics, labels.semantics)


def test_a_scan_gives_free_before_a_wall_and_unknown_behind_it():
    origin = np.array([0.1, 0.1, 1.9])
    beams = fan_of_rays(np.radians(np.linspace(-30, 9.9, 32)), 720)
    with np.errstate(divide="ignore"):
        reach = np.stack([-origin[2] / beams[:, 2], 10.1 / beams[:, 0]])
    reach = np.where(reach > 0, reach, 500).min(0)
    scan = Scan(origin + beams * reach[:, None], origin, np.full(len(beams), UNKNOWN, np.uint8))
    semantics = voxelize_scan(scan, OCC3D_GRID, ()).semantics
    assert semantics[[115, 125, 130], 100, 6].tolist() == [FREE, 0, UNKNOWN]
    assert set(np.unique(semantics[:120, :, 2])) == {OTHER_FLAT, UNKNOWN}, (
        "no road voxel is carved free"
    )


def test_a_reflection_under_the_road_does_not_hide_the_ground():
    road = np.mgrid[0:10:0.5, 0:10:0.5, 0:1].reshape(3, -1).T
    points = np.vstack([road, (5.2, 5.2, -4), (2.2, 2.2, 1)])
    is_ground = Scan(points, np.zeros(3), np.zeros(len(points), np.uint8)).is_ground()
    assert is_ground[:-2].mean() > 0.98 and not is_ground[-1]
