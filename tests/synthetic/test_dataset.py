import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy.ndimage import map_coordinates

from surround import InputError, NuScenes, Pose, Rig, Towns, Truth
from surround.classes import DETECTION_LABELS, FREE, GROUND_LABELS, OCCUPANCY_CLASSES
from surround.geometry import Camera
from surround.geometry.camera import in_any_view, patch_centers
from surround.synthetic.sensors import Recording
from surround.synthetic.town import Town
from tests.small import GRID, files_in

ROAD, SIDEWALK = (OCCUPANCY_CLASSES.index(name) for name in ("driveable_surface", "sidewalk"))


def test_returns_lie_on_the_true_mesh_and_in_their_boxes_and_voxels(towns):
    dataset = NuScenes(towns)
    for i in (0, 4, 11):
        scan, boxes, labels = dataset.scan(i), dataset.boxes(i), dataset.occupancy(i)
        assert Truth(dataset).mesh(i).distance(scan.points[::20]).max() < 1e-3
        inside = boxes.contains(scan.points)
        assert np.abs(inside.sum(axis=1) - boxes.lidar_points).max() <= 1
        on_object = np.isin(scan.labels, DETECTION_LABELS) & (np.abs(scan.points).max(axis=1) < 24)
        # A box starts a centimetre above the ground, so that it holds no returns from the road.
        inside = replace(boxes, size=np.add(boxes.size, (0, 0, 0.03))).contains(scan.points)
        assert (inside & (boxes.label[:, None] == scan.labels)).any(axis=0)[on_object].all()
        near = scan[GRID.contains(scan.points)]
        voxels = tuple(GRID.index(near.points).T)
        assert (labels.semantics[voxels] < FREE).mean() > 0.999
        assert (labels.semantics[voxels] == near.labels).mean() > 0.8
        assert labels.mask_lidar[voxels].mean() > 0.95


def test_the_camera_mask_is_what_is_in_sight(towns):
    dataset = NuScenes(towns)
    labels, mesh, cameras = dataset.occupancy(7), Truth(dataset).mesh(7), dataset[7].cameras
    centers, is_free = GRID.centers().reshape(-1, 3), labels.semantics.ravel() == FREE
    in_sight = np.zeros(GRID.size, bool)
    for camera in cameras:
        eye = camera.key_from_cam.translation
        in_sight |= camera.sees(centers) & (mesh.cast(eye, centers - eye).distance > 1)
    mask = labels.mask_camera.ravel()
    assert mask[is_free & in_sight].mean() > 0.98
    assert mask[is_free & ~in_sight & in_any_view(cameras, centers)].mean() < 0.25
    assert (labels.mask_lidar >= labels.mask_camera).all()


def test_each_camera_has_its_own_time_and_pose(towns):
    dataset, rig = NuScenes(towns), Rig.like_nuscenes()
    mounts, frame = {c.name: c.key_from_cam.translation for c in rig.cameras}, dataset[1]
    velocity = frame.world_from_key.inverse().apply(dataset.ego_position(2)) / 0.5
    assert velocity[0] > 2
    for camera, time_us in zip(frame.cameras, dataset.exposures_us(1), strict=True):
        assert time_us - frame.timestamp_us == rig.delays_us[camera.name]
        travel = camera.key_from_cam.translation - mounts[camera.name]
        assert_allclose(travel, velocity * rig.delays_us[camera.name] / 1e6, atol=0.06)


def test_flow_carries_one_image_onto_the_next_for_movers_too(towns):
    dataset, errors = NuScenes(towns), []
    truth = Truth(dataset)
    for i in (0, 3, 6, 9):
        for k, camera in enumerate(dataset[i].cameras):
            flow, in_sight = truth.flow(i, i + 1, camera.name)
            now, later = (
                np.asarray(Image.open(dataset[j].images[k]).convert("L"), float) for j in (i, i + 1)
            )
            pixels, eye = patch_centers(*now.shape), camera.transformed(dataset.world_from_key(i))
            moment = truth.scene(i).at(dataset.exposures_us(i)[k])
            face = moment.cast(eye.key_from_cam.translation, eye.rays(pixels)).face
            moves = face >= len(moment.still.faces)
            targets = (pixels + flow.reshape(-1, 2))[in_sight.ravel()]
            warped = map_coordinates(later, targets.T[::-1], order=1, mode="nearest")
            columns = np.abs(warped - now[in_sight]), np.abs(later - now)[in_sight]
            errors.append(np.column_stack([*columns, moves[in_sight.ravel()]]))
    errors = np.concatenate(errors)
    for part in (errors[errors[:, 2] == 0], errors[errors[:, 2] == 1]):
        assert len(part) > 500 and part[:, 0].mean() < 0.4 * part[:, 1].mean()
    flow, in_sight = truth.flow(0, 0, "CAM_BACK")
    assert np.abs(flow).max() < 1e-3 and in_sight.mean() > 0.99
    with pytest.raises(InputError, match="different scenes"):
        truth.flow(0, 3, "CAM_BACK")
    with pytest.raises(InputError, match="Did you mean 'CAM_BACK'"):
        truth.flow(0, 1, "CAM_BAK")


def test_colour_alone_gives_away_neither_class_nor_depth():
    """A table from colour to answer, made from some towns, is tried on others."""
    rig, pixels = Rig.like_nuscenes(36, 64), []
    for seed in range(16):
        now = Recording(town := Town([9, seed], 0), rig, 0)
        for camera, image in zip(now.cameras, now.frame("", "").images, strict=True):
            camera = camera.transformed(now.world_from_key)
            rays = camera.key_from_cam.translation, camera.rays(patch_centers(36, 64))
            face, depth, *_ = town.scene.at(0).cast(*rays)
            color = (image.reshape(-1, 3) // 32).astype(int) @ (64, 8, 1)
            rows = np.broadcast_arrays(seed, color, town.scene.face_labels[face], np.log(depth))
            pixels.append(np.column_stack(rows)[face >= 0])
    seed, color, label, depth = np.concatenate(pixels).T
    color, label, known = color.astype(int), label.astype(int), seed < 11
    votes = np.zeros((512, FREE))
    np.add.at(votes, (color[known], label[known]), 1)
    said, true = votes.argmax(1)[color[~known]], label[~known]
    ious = [
        ((said == c) & (true == c)).sum() / ((said == c) | (true == c)).sum() for c in set(true)
    ]
    assert np.mean(ious) < 0.1
    usual = np.bincount(color[known], depth[known], 512) / votes.sum(1).clip(min=1)
    assert np.var(depth[~known] - usual[color[~known]]) > 0.75 * np.var(depth[~known])


def test_the_devkit_opens_the_tables_and_both_maps(towns, monkeypatch):
    devkit = pytest.importorskip("nuscenes.nuscenes").NuScenes(
        "v1.0-towns", str(towns), verbose=False
    )
    maps, dataset = pytest.importorskip("nuscenes.map_expansion.map_api"), NuScenes(towns)
    frame, scan = dataset[6], dataset.scan(6)
    scene = devkit.get("scene", devkit.get("sample", frame.token)["scene_token"])
    log = devkit.get("log", scene["log_token"])
    assert "The ego car " in scene["description"] and scene["nbr_samples"] == 3

    official = pytest.importorskip("nuscenes.utils.color_map").get_colormap()
    assert list(devkit.lidarseg_idx2name_mapping.values()) == list(official)

    ground = scan[np.isin(scan.labels, GROUND_LABELS)].transformed(frame.world_from_key)
    on_mask = devkit.get("map", log["map_token"])["mask"].is_on_mask(*ground.points[:, :2].T)
    assert (on_mask == np.isin(ground.labels, (ROAD, SIDEWALK))).mean() > 0.98

    monkeypatch.setattr(maps, "locations", [log["location"]])
    expansion = maps.NuScenesMap(str(towns), log["location"])
    for label, layer in ((ROAD, "drivable_area"), (SIDEWALK, "walkway")):
        points = ground.points[ground.labels == label][::300]
        assert np.mean([bool(expansion.record_on_point(x, y, layer)) for x, y, _ in points]) > 0.9
    x, y, _ = frame.world_from_key.translation
    lane = expansion.get_closest_lane(x, y)
    following = expansion.get_outgoing_lane_ids(lane)[0]
    own, then = map(np.array, expansion.discretize_lanes([lane, following], 0.1).values())
    nearest = own[np.hypot(own[:, 0] - x, own[:, 1] - y).argmin()]
    assert_allclose(nearest[:2], (x, y), atol=0.15)
    assert frame.world_from_key.linear[:2, 0] @ (np.cos(nearest[2]), np.sin(nearest[2])) > 0.98
    assert_allclose(own[-1, :2], then[0, :2], atol=0.01)
    assert lane in expansion.get_incoming_lane_ids(following)


def test_every_frame_has_a_caption(towns):
    rows = json.loads((towns / "v1.0-towns/caption.json").read_text())
    assert [row["sample_token"] for row in rows] == NuScenes(towns).tokens
    assert all(
        row["light"] and row["ego"].startswith("The ego car") and row["others"] for row in rows
    )


def test_any_rig_and_any_number_of_workers(tmp_path):
    down = Pose.from_parts([[0, -1, 0], [-1, 0, 0], [0, 0, -1]], (0, 0, 9))
    drone = Camera("drone", np.array([[20, 0, 15], [0, 24, 10], [0, 0, 1]]), down, 21, 31)
    rig = Rig(
        (drone, Rig.like_nuscenes(9, 16).cameras[0]),
        Pose.from_yaw(1, (0, 0, 2.5)),
        {"drone": 200_000},
    )
    towns = Towns(1, 5, seed=5, rig=rig, grid=GRID)
    contents = []
    for name, each, workers in (("a", towns, 0), ("b", towns, 2), ("c", replace(towns, seed=6), 0)):
        each.write(tmp_path / name, workers)
        contents.append(files_in(tmp_path / name))
    assert contents[0] == contents[1]
    assert not {data for path, data in contents[0].items() if path.suffix == ".jpg"} & set(
        contents[2].values()
    )
    dataset = NuScenes(tmp_path / "a")
    assert [(c.name, c.height, c.width) for c in dataset[2].cameras] == [
        ("CAM_FRONT", 9, 16),
        ("drone", 21, 31),
    ]
    assert_allclose(dataset.scan(0).origin, (0, 0, 2.5))


def test_synth_writes_splits_by_town_and_refuses_bad_requests(cli, refused, tmp_path):
    out = tmp_path / "my towns é"
    (tmp_path / "disk").mkdir()
    out.symlink_to(tmp_path / "disk")
    cli("synth", out, "--scenes", 2, "--frames", 1, "--image-size", 9, 16, "--workers", 0)
    train, val = (NuScenes(out, split=split) for split in ("train", "val"))
    assert len(train) == len(val) == 1 and train.occupancy(0).semantics.shape == (200, 200, 16)
    assert len(Truth(train).scene(0).still.faces) != len(Truth(val).scene(0).still.faces)
    assert "already holds files" in refused("synth", out)
    assert "scenes must be 1 to" in refused("synth", tmp_path / "x", "--scenes", 0)
    assert "frames must be 1 to" in refused("synth", tmp_path / "x", "--frames", 10**9)
    assert "cannot be held out" in refused("synth", tmp_path / "x", "--val-scenes", 11)
    assert "pixels" in refused("synth", tmp_path / "x", "--image-size", 10**5, 10**5)
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("name", ["LIDAR_TOP", "../up", "a/b", ""])
def test_a_cameras_name_must_make_a_folder_of_its_own(name):
    with pytest.raises(InputError, match="names its folder"):
        Rig((replace(Rig.like_nuscenes().cameras[0], name=name),))


def test_a_damaged_or_newer_true_mesh_is_named(own_towns):
    dataset = NuScenes(own_towns)
    path = dataset.true_mesh_path(0)
    arrays = dict(np.load(path))
    for change, words in (
        (dict(still_faces=arrays["still_faces"] + 10**6), "names a vertex"),
        (dict(owner=arrays["owner"][1:]), "owner"),
        (dict(format_version=2), "newer Surround"),
    ):
        np.savez(path, **arrays | change)
        with pytest.raises(InputError, match=f"{path.name}.*{words}"):
            Truth(dataset).mesh(0)
    path.unlink()
    with pytest.raises(InputError, match="no true mesh"):
        Truth(dataset).mesh(0)
