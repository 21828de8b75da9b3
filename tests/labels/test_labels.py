import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from surround.classes import FREE, OTHER_FLAT, OTHERS, UNKNOWN
from surround.data.clips import Draw
from surround.data.frame import Frame
from surround.data.nuscenes import NuScenes
from surround.data.occupancy import read_occupancy
from surround.data.scan import Scan
from surround.data.surface import Surface
from surround.data.writer import write_dataset
from surround.experiments.audit import audit
from surround.geometry import OCC3D_GRID, Boxes, Pose, Rig
from surround.labels.maker import LabelMaker
from surround.mesh import mesh_from_boxes
from surround.perception.runs import Run
from surround.perception.samples import BatchMaker
from surround.synthetic.sensors import BEAMS
from surround.truth import Truth
from tests.small import FINE_GRID, edit_table, files_in, keep_rows

RIG = Rig.like_nuscenes(9, 16)
CAR = 4


def write_yard(root, annotated=False, sweeps=False):
    """The car drives 1 m a frame toward a wall at x = 20.1, and a cube crosses in front of it."""

    def at(i):
        centers = [(0, 0, -0.5), (21.1, 0, 3), (10.1, 3 * i - 5.9, 1)]
        things = Boxes.upright(centers, [(150, 150, 1), (2, 30, 6), (2, 2, 2)], 0, CAR, track=0)
        things = things.transformed(Pose.from_yaw(0, (-i, 0, 0)))
        origin = RIG.ego_from_lidar.translation
        distance = mesh_from_boxes(things).cast(origin, BEAMS).distance
        points = origin + (BEAMS * distance.clip(max=99)[:, None])[distance < 60]
        points = np.vstack([points, [(1.0, 0.2, 1.5)] * 50])  # on the car's own roof
        return things[2:], Scan(points, origin, np.full(len(points), UNKNOWN, np.uint8))

    images = tuple(np.zeros((9, 16, 3), np.uint8) for _ in RIG.cameras)
    with write_dataset(root, "v1.0-yard") as writer:
        for i in range(5):
            pose, (cube, scan) = Pose.from_yaw(0, (i, 0, 0)), at(i)
            frame = Frame(RIG.cameras, images, pose, "yard", 500_000 * (i + 1), f"frame{i}")
            if sweeps and i:
                back = Pose.from_yaw(0, (-0.5, 0, 0))
                writer.add_sweep(frame, frame.timestamp_us - 250_000, back, at(i - 0.5)[1], RIG)
            writer.add(frame, "train", cube if annotated else None, scan, rig=RIG)
    return root


def state(labels, *point):
    voxel = tuple(OCC3D_GRID.index(np.array(point, float)))
    return labels.semantics[voxel] if labels.mask_lidar[voxel] else UNKNOWN


@pytest.mark.parametrize("sweeps", [False, True])
@pytest.mark.parametrize("annotated", [False, True])
def test_case_19_a_floor_a_wall_and_a_moving_cube(cli, tmp_path, annotated, sweeps):
    root = write_yard(tmp_path / "yard", annotated, sweeps)
    cli("labels", root, "--out", tmp_path / "out", "--workers", 0)
    labels = read_occupancy(tmp_path / "out/yard/frame2/labels.npz")
    along = [state(labels, x, 8.2, 1.3) for x in (15, 17.4, 18.15, 19, 25)]
    assert along == [FREE, FREE, OTHERS, UNKNOWN, UNKNOWN]
    assert state(labels, 7.15, 0.2, 1.2) == (CAR if annotated else OTHERS)
    assert {state(labels, x, 4.2, 0) for x in np.arange(-9, 6, 0.4)} == {OTHER_FLAT}, "no holes"
    standing = OCC3D_GRID.centers()[labels.semantics < FREE]
    standing = standing[(standing[:, 2] > 0.3) & (standing[:, 0] < 17)]
    assert_allclose(standing[:, :2], np.full((len(standing), 2), (8.1, 0.1)), atol=1.25)
    if annotated:
        assert state(labels, 8.2, 1.05, 1.2) == CAR, "its side was seen two frames before"
    hidden, seen = (tuple(OCC3D_GRID.index(np.array([14, y, 1.2]))) for y in (0.2, 8.2))
    assert labels.mask_lidar[hidden] and not labels.mask_camera[hidden] and labels.mask_camera[seen]


def test_made_labels_and_surfaces_agree_with_the_truth(long_drive):
    scene = NuScenes(long_drive)
    maker = LabelMaker(FINE_GRID, sweeps=False)
    assert audit(scene, maker, steps=0)["miou"] >= 80
    _, surface = maker.label(maker.open(scene), 6)
    truth, has_normal = Truth(scene).mesh(6).within(FINE_GRID), np.isfinite(surface.normals[:, 0])
    assert len(surface) > 20_000 and has_normal.mean() > 0.6
    assert np.quantile(truth.distance(surface.points[::20]), 0.99) < 0.02
    flat = surface[np.flatnonzero(has_normal)[::20]]
    assert np.median(truth.distance(flat.points + 0.1 * flat.normals)) == pytest.approx(0.1, 0.05)


def test_the_real_drive_meets_its_targets(real_drive):
    scores = audit(NuScenes(real_drive), LabelMaker(), steps=25)
    assert scores["height_change_m"] == pytest.approx(-1.94, abs=0.05)
    assert scores["road_voxels_per_column_worst"] <= 1.10 and scores["own_class"] >= 90
    assert scores["sdf_error_m"] <= scores["voxel_error_m"] / 2


def test_it_resumes_and_never_replaces_other_labels(cli, refused, own_towns, config, tmp_path):
    command = "labels", own_towns, "--grid", config, "--out", tmp_path / "out", "--workers"
    assert "Labelled 6 of 6" in cli(*command, 0, "--split", "val")
    assert "Labelled 6 of 12" in cli(*command, 0)
    alone = {path: read_occupancy(path) for path in tmp_path.glob("out/*/*/labels.npz")}
    shutil.rmtree(tmp_path / "out/town-0-val-0000/town-0-val-0000-0001")
    assert "Labelled 1 of 12" in cli(*command, 0)
    assert "Labelled 12 of 12" in cli(*command, 2, "--overwrite", "--no-sweeps")
    assert "Labelled 0 of 12" in cli(*command, 2, "--overwrite", "--no-sweeps"), "that resumes too"
    cli(*command, 0, "--overwrite")
    for path, labels in alone.items():
        assert (read_occupancy(path).semantics == labels.semantics).all()

    before = files_in(own_towns / "gts")
    assert "--overwrite" in refused("labels", own_towns, "--out", own_towns / "gts")
    assert files_in(own_towns / "gts") == before
    assert "--overwrite" in refused(*command, 0, "--voxel-size", 0.4)
    edit_table(own_towns, "ego_pose", lambda rows: rows[6].update(translation=[9, 9, 9]))
    assert "not made from this data" in refused(*command, 0)


def test_refusals(refused, own_towns, tmp_path):
    command = "labels", own_towns, "--out", tmp_path / "out"
    assert "GB" in refused(*command, "--voxel-size", 0.01)
    assert "Did you mean 'town-0-val-0000'" in refused(*command, "--scene", "town-0-vall-0000")
    shutil.rmtree(own_towns / "samples/LIDAR_TOP")
    assert "none of the LiDAR scans" in refused(*command)
    edit_table(own_towns, "scene", lambda rows: rows[0].update(name="../up"))
    assert "cannot be a path" in refused(*command)
    assert not (tmp_path / "out").exists()


def test_a_log_without_cameras_and_an_empty_scan(cli, tmp_path):
    root = write_yard(tmp_path / "yard")
    keep_rows(root, "sample_data", lambda row: "LIDAR" in row["filename"])
    (root / "samples/LIDAR_TOP/frame2.pcd.bin").write_bytes(b"")
    cli("labels", root, "--out", tmp_path / "out", "--workers", 0, "--surface-points", 0)
    labels = read_occupancy(tmp_path / "out/yard/frame2/labels.npz")
    assert state(labels, 18.15, 8.2, 1.3) == OTHERS and not labels.mask_camera.any()
    assert not list(tmp_path.glob("out/*/*/surface.npz"))


def test_sweeps_without_a_pose_or_a_file_are_passed_over(tmp_path):
    root = write_yard(tmp_path / "yard", sweeps=True)
    keep_rows(root, "ego_pose", lambda row: row["timestamp"] != 750_000)
    (root / "sweeps/LIDAR_TOP/frame2-1250000.pcd.bin").unlink()
    assert [len(NuScenes(root).sweeps(i)) for i in range(5)] == [0, 0, 0, 1, 1]


def test_training_takes_dense_points_and_mirrors_them(own_towns, config):
    dataset = NuScenes(own_towns)
    normals = np.array([(0.6, 0.8, 0), (np.nan,) * 3])
    surface = Surface(np.array([(5, 2, 1), (6, 3, 0.0)]), normals, np.array([15, 11], np.uint8))
    surface.save(dataset.label_folder(0, "made") / "surface.npz", OCC3D_GRID)
    options = {"data.surfaces": "made", "camera_mask": False, "augmentation.bev": dict(flip=1.0)}
    make = BatchMaker(dataset, Run.of(config, options).settings, ["sdf"])
    dense, sparse = (make([Draw(i, 0)]).targets for i in (0, 1))
    order = dense.surface_labels[0].argsort(descending=True)
    assert_allclose(dense.surface[0, order], [(-5, -2, 1), (-6, -3, 0)], atol=1e-3)
    assert_allclose(dense.normals[0, order], -normals, atol=0.01)
    assert sparse.surface.shape[1] > 100
