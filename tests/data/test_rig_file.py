import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from surround.data.images import read_image
from surround.data.nuscenes import NuScenes
from surround.data.sheets import Sheet
from surround.data.tables import pose_fields
from surround.errors import InputError
from surround.perception.predictor import Predictor
from surround.perception.views import Shots
from surround.render.video import write_video
from tests.rigs import add_labels, save_rig, seconds, write_rig

FRONT = dict(images="front", intrinsics=[50, 50, 32, 24], position=[1, 0, 1.5], yaw_deg=0)


@pytest.fixture(scope="module")
def scene(towns):
    return next(iter(NuScenes(towns).scenes().values()))


def assert_same_frames(ours, theirs):
    assert ours.timestamps_us.tolist() == theirs.timestamps_us.tolist()
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a.world_from_key.matrix, b.world_from_key.matrix, atol=1e-9)
        for i, (x, y) in enumerate(zip(a.cameras, b.cameras, strict=True)):
            np.testing.assert_allclose(x.key_from_cam.matrix, y.key_from_cam.matrix, atol=1e-9)
            assert np.array_equal(Image.open(a.images[i]), Image.open(b.images[i]))


def test_real_frames_predict_the_same_through_a_rig_file(real_sample, weights, tmp_path):
    for name, scene in NuScenes(real_sample).scenes().items():
        rig = save_rig(scene, tmp_path / name)
        rig["cameras"] = dict(reversed(rig["cameras"].items()))
        own = NuScenes(write_rig(rig, tmp_path / name))
        for a, b in zip(
            *(Predictor.load(weights).stream(each) for each in (own, scene)), strict=True
        ):
            assert np.array_equal(a.semantics, b.semantics)
            np.testing.assert_allclose(a.world_boxes.center, b.world_boxes.center, atol=1e-4)


def test_files_as_people_save_them_read_as_clean_ones(scene, tmp_path):
    rig = save_rig(scene, folder := tmp_path / "mes données")
    (folder / "à l'avant").mkdir()
    (front := (folder / "CAM_FRONT").rename(folder / "à l'avant/cam 1"))
    rig["cameras"]["CAM_FRONT"]["images"] = "à l'avant\\cam 1\\"
    (front / "frame10.jpg").rename(front / "frame10.JPG")
    Image.open(front / "frame9.jpg").save(front / "frame9.png")
    (front / "frame9.jpg").rename(front / "._frame9.jpg")
    rows = [line.split() for line in (folder / "poses.txt").read_text().splitlines()]
    lines = [";".join([row[0], row[7], *row[1:7]]).replace(".", ",") for row in rows]
    (folder / "poses.txt").write_text(
        "\n".join(["Drive 1", "Time;qw;x;y;z;qx;qy;qz", *lines, ";;"])
    )
    for text in (path := write_rig(rig, folder), *folder.glob("*.txt")):
        text.write_text(text.read_text() + "\n\n", encoding="utf-8-sig", newline="\r\n")
    assert_same_frames(NuScenes(path), scene)


def test_every_command_takes_a_rig_with_scans_and_boxes(cli, scene, weights, config, tmp_path):
    rig = add_labels(save_rig(scene, tmp_path / "day 1"), scene, tmp_path / "day 1")
    path = write_rig(rig | {"drives": dict(train=["day 1"], val=["day 1"])}, tmp_path)
    boxes, true = NuScenes(path).boxes(1), scene.boxes(1)
    nearest = np.linalg.norm(boxes.center[:, None] - true.center, axis=2).argmin(1)
    np.testing.assert_allclose(boxes.size, true.size[nearest])
    np.testing.assert_allclose(boxes.velocity, true.velocity[nearest], atol=1e-6)
    cli("labels", path, "--out", tmp_path / "gts", "--grid", config, "--workers", 0)
    run = "--work-dir", tmp_path / "run", "--cfg-options", f"data_root={path}"
    cli("train", config, *run, f"load_from={weights}")
    assert "mIoU" in cli("test", config, tmp_path / "run/model.safetensors", *run)
    cli("predict", weights, path, "--out", tmp_path / "out")
    cli("eval", "det", tmp_path / "out/detections.json", "--data", path)
    cli("mesh", tmp_path / "gts", "--data", path, "--out", tmp_path / "a.glb")
    cli("layout", path, "--out", tmp_path / "layouts", "--workers", 0)
    cli("view", path, "--out", tmp_path / "a.png")
    assert len(list(tmp_path.glob("layouts/day 1-0000[01][890]/*.png"))) == 18


def test_one_grey_camera_without_poses_runs_frame_by_frame(cli, refused, weights, tmp_path):
    (tmp_path / "front").mkdir()
    for n in range(2):
        Image.effect_mandelbrot((64, 48), (-2, -1, 1, 1), 30).save(tmp_path / f"front/{n}.png")
    path = write_rig({"cameras": {"front": FRONT}}, tmp_path)
    assert "frame by frame" in cli("predict", weights, path, "--out", tmp_path / "out")
    first, second = map(np.load, sorted(tmp_path.glob("out/occupancy/*")))
    assert np.array_equal(first["sdf_mm"], second["sdf_mm"])
    assert first["in_view"][-1].any() and not first["in_view"][:16].any()
    assert "no `poses`" in refused("mesh", tmp_path / "out", "--data", path, "--out", "a.glb")


def test_video_frames_come_in_any_order_and_red_is_red(tmp_path):
    colors = [(255, 0, 0), *((0, 4 * n, 0) for n in range(1, 60))]
    write_video(tmp_path / "a b.MP4", (Image.new("RGB", (64, 48), c) for c in colors), fps=10)
    rig = {"cameras": {"front": FRONT | {"images": "a b.MP4"}}, "every": 5}
    dataset = NuScenes(write_rig(rig, tmp_path))
    assert np.diff(dataset.timestamps_us).tolist() == [500_000] * 11
    for i in (0, 1, 1, 11, 3, 0):
        (camera,), (image,) = dataset[i].cameras, dataset[i].images
        views = Shots.of([dataset[i]], (16, 32)).views()
        for pixels in (np.array(read_image(image, camera, (48, 64))), views.images[0].numpy()):
            np.testing.assert_allclose(pixels.mean((0, 1)), colors[5 * i], atol=3.5)


def test_frames_that_a_camera_missed_are_left_out_and_counted(scene, tmp_path, caplog):
    rig = save_rig(scene, tmp_path)
    (tmp_path / "CAM_BACK/frame9.jpg").unlink()
    times = (tmp_path / "CAM_BACK.txt").read_text().split()
    (tmp_path / "CAM_BACK.txt").write_text("\n".join(times[::2]))
    assert_same_frames(NuScenes(write_rig(rig, tmp_path)), scene.subset([0, 2]))
    assert "1 of 3 frames lack an image from CAM_BACK" in caplog.text
    for camera in rig["cameras"].values():
        del camera["timestamps"]
    with pytest.raises(InputError, match=r"CAM_BACK lacks number 9"):
        NuScenes(write_rig(rig, tmp_path))


@pytest.mark.parametrize(
    ("camera", "rig", "cause"),
    [
        ({"lens": "omni"}, {}, "cameras.CAM_FRONT: lens: unknown 'omni'"),
        ({"intrinsic": []}, {}, "Did you mean 'intrinsics'"),
        ({"intrinsics": [1, 2, 3]}, {}, r"intrinsics: give \[fx"),
        ({"yaw_deg": 0}, {}, "one of yaw_deg"),
        ({"images": "nowhere"}, {}, "CAM_FRONT.*no such folder"),
        ({"images": "~nowhere"}, {}, "CAM_FRONT.*no such folder"),
        ({"images": "cameras\0"}, {}, "single quotes"),
        ({"time_offset_s": 18}, {}, r"CAM_FRONT.timestamps: its clock starts \+17.9"),
        ({}, {"time_unit": "us"}, "set the rig's time_unit"),
        ({}, {"format_version": 2}, "a newer Surround"),
    ],
)
def test_mistakes_are_named(scene, tmp_path, camera, rig, cause):
    content = save_rig(scene, tmp_path) | rig
    content["cameras"]["CAM_FRONT"] |= camera
    with pytest.raises(InputError, match=cause):
        NuScenes(write_rig(content, tmp_path))


@given(st.lists(st.integers(1000, 10**6), min_size=1), st.sampled_from(["", "time\n", "# mine\n"]))
def test_times_keep_every_microsecond(tmp_path_factory, gaps, header):
    times, path = 1_700_000_000_000_001 + np.cumsum(gaps), tmp_path_factory.getbasetemp() / "t.txt"
    path.write_text(header + "\n".join(map(seconds, times)))
    assert np.array_equal(Sheet.read(path, "list", ["time"]).times_us("s"), times)


@pytest.mark.parametrize("key", ["intrinsic", "intrinsics"])
def test_occ3ds_own_download_reads_as_the_tables_do(scene, tmp_path, key):
    frames, mounts = {}, [camera for _, camera in scene.mounted_cameras()]
    for frame in scene:
        cameras = {
            camera.name: {
                "img_path": f"{camera.name}/{path.name}",
                key: camera.intrinsics.tolist(),
                "extrinsic": pose_fields(mount.key_from_cam),
                "ego_pose": pose_fields(frame.world_from_key @ camera.drift),
            }
            for camera, mount, path in zip(frame.cameras, mounts, frame.images, strict=True)
        }
        pose = pose_fields(frame.world_from_key)
        frames[frame.token] = dict(
            timestamp=str(frame.timestamp_us), camera_sensor=cameras, ego_pose=pose
        )
    content = dict(train_split=[], val_split=[frame.scene], scene_infos={frame.scene: frames})
    (tmp_path / "annotations.json").write_text(json.dumps(content))
    shutil.copytree(scene.root / "samples", tmp_path / "imgs")
    shutil.copytree(scene.root / "gts", tmp_path / "gts")
    assert_same_frames(dataset := NuScenes(tmp_path, split="val"), scene)
    assert np.array_equal(dataset.occupancy(2).semantics, scene.occupancy(2).semantics)
    assert dataset.boxes(0) is None and not len(NuScenes(tmp_path, split="train"))
