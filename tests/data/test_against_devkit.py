"""The reader on real frames, and the writer, with nuscenes-devkit as the oracle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from surround.classes import FREE, OCCUPANCY_CLASSES, UNKNOWN
from surround.data.nuscenes import NuScenes
from surround.data.splits import splits_of_tables

devkit = pytest.importorskip("nuscenes")


def test_boxes_hold_exactly_their_annotated_points(real_sample):
    dataset = NuScenes(real_sample)
    assert [bool(dataset.scan_path(i)) for i in range(5)] == [True, True, False, False, False]
    for i in (0, 1):
        boxes = dataset.boxes(i)
        assert boxes.lidar_points.sum() > 200
        assert_array_equal(boxes.contains(dataset.scan(i).points).sum(axis=1), boxes.lidar_points)


def test_projection_is_within_a_hundredth_of_a_pixel(real_sample):
    from nuscenes.utils.data_classes import LidarPointCloud

    dataset = NuScenes(real_sample)
    tables = devkit.NuScenes("v1.0-mini", str(real_sample), verbose=False)
    load = LidarPointCloud.from_file

    def in_float64(path):  # the devkit's float32 world coordinates alone are worth 0.023 px
        return LidarPointCloud(load(path).points.astype(float))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LidarPointCloud, "from_file", in_float64)
        for i in (0, 1):
            records = tables.get("sample", dataset[i].token)["data"]
            for camera in dataset[i].cameras:
                theirs = tables.explorer.map_pointcloud_to_image(
                    records["LIDAR_TOP"], records[camera.name]
                )[0]
                pixels, depths = camera.project(dataset.scan(i).points)
                shown = (depths > 1) & (pixels > 1).all(1) & (pixels < (1599, 899)).all(1)
                assert shown.sum() > 1000
                assert np.abs(pixels[shown] - theirs[:2].T).max() < 0.01


def test_the_ego_cars_own_returns_are_dropped(real_sample):
    everything = NuScenes(real_sample, ego_box=((0, 0, 0), (0, 0, 0))).scan(1).points
    kept = NuScenes(real_sample).scan(1).points
    assert len(kept) < 2 / 3 * len(everything)
    assert np.linalg.norm(kept[:, :2] - (1.4, 0), axis=1).min() > 1


@pytest.mark.parametrize("name", ["real_sample", "real_drive", "towns"])
def test_boxes_and_velocities_equal_the_devkits(name, request):
    dataset = NuScenes(request.getfixturevalue(name))
    tables = devkit.NuScenes(dataset.tables.name, str(dataset.root), verbose=False)
    assert len(tables.sample) == len(dataset)
    for i, token in enumerate(dataset.tokens):
        ours, annotations = dataset.world_boxes(i), tables.get("sample", token)["anns"]
        assert_allclose(ours.velocity, [tables.box_velocity(a) for a in annotations], atol=1e-9)
        theirs = np.array([tables.get_box(a).corners().T for a in annotations])
        assert_allclose(np.sort(ours.corners(), axis=1), np.sort(theirs, axis=1), atol=1e-9)


def test_lidarseg_classes_agree_with_the_boxes_and_the_ground(real_drive):
    dataset = NuScenes(real_drive)
    scan, boxes = dataset.scan(5), dataset.boxes(5)
    car = OCCUPANCY_CLASSES.index("car")
    assert (
        scan.labels[boxes[boxes.label == car].contains(scan.points).any(axis=0)] == car
    ).mean() > 0.8
    assert np.isin(scan.labels[scan.is_ground()], (11, 12, 13, 14)).mean() > 0.9
    assert ((scan.labels < FREE) | (scan.labels == UNKNOWN)).all()
    assert np.nanmedian(scan.normals(np.flatnonzero(scan.labels == 11))[:, 2]) > 0.99


def test_the_shipped_splits_are_the_official_ones(tmp_path):
    from nuscenes.utils.splits import create_splits_scenes

    official = create_splits_scenes()
    for split in ("train", "val", "test"):
        assert set(splits_of_tables(tmp_path / "v1.0-trainval")[split]) == set(official[split])
    assert set(splits_of_tables(tmp_path / "v1.0-mini")["val"]) == set(official["mini_val"])
