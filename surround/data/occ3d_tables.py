"""Occ3D's own download as nuScenes records. It has images, poses and voxels, but no boxes."""

from pathlib import Path, PurePosixPath

import msgspec

from surround.data import tables as t
from surround.data.images import image_size
from surround.files import read_json
from surround.geometry import Pose
from surround.geometry.rig import LIDAR, USUAL_LIDAR_MOUNT

NAME = "annotations.json"
USUAL_SIZE = (900, 1600)


class _Pose(msgspec.Struct, frozen=True, gc=False):
    translation: t.Vector
    rotation: t.Quaternion
    timestamp: t.Timestamp | None = None


class _Camera(msgspec.Struct, gc=False):
    """Occ3D's description says `intrinsic`, and its files `intrinsics`."""

    img_path: str
    extrinsic: _Pose
    ego_pose: _Pose
    intrinsic: tuple[t.Vector, ...] = ()
    intrinsics: tuple[t.Vector, ...] = ()


class _Frame(msgspec.Struct, gc=False):
    timestamp: t.Timestamp
    camera_sensor: dict[str, _Camera]
    ego_pose: _Pose


class _Annotations(msgspec.Struct):
    scene_infos: dict[str, dict[str, _Frame]]
    train_split: list[str] = []
    val_split: list[str] = []
    test_split: list[str] = []


def occ3d_tables(path: Path) -> t.Records:
    content = read_json(path, _Annotations, "list of Occ3D's frames", False)
    records = t.Records(path)
    records.splits = {name: getattr(content, f"{name}_split") for name in ("train", "val", "test")}
    records.add_sensor(LIDAR, LIDAR, Pose.from_yaw(0, USUAL_LIDAR_MOUNT))
    calibrations: dict[tuple, str] = {}
    found: dict[str, tuple[str, tuple[int, int]]] = {}
    for scene, frames in content.scene_infos.items():
        records.add(t.Scene(scene, scene))
        for token, frame in frames.items():
            records.add(t.Sample(token, scene, frame.timestamp))
            records.add_data(token, LIDAR, frame.timestamp, frame.ego_pose)
            for camera in frame.camera_sensor.values():
                image = PurePosixPath(camera.img_path.replace("\\", "/"))
                name, matrix = image.parent.name, camera.intrinsics or camera.intrinsic
                if (key := (name, camera.extrinsic, matrix)) not in calibrations:
                    calibrations[key] = f"{name} of {token}"
                    records.add_sensor(calibrations[key], name, camera.extrinsic, list(matrix))
                if name not in found:
                    found[name] = _find(path.parent, image)
                (folder, size), pose = found[name], camera.ego_pose
                time_us, file = pose.timestamp or frame.timestamp, f"{folder}/{name}/{image.name}"
                records.add_data(token, calibrations[key], time_us, pose, file, size)
    return records


def _find(root: Path, image: PurePosixPath) -> tuple[str, tuple[int, int]]:
    """The folder that holds the cameras' folders, and the size of this one's images."""
    for folder in (str(image.parent.parent), "imgs", "samples"):
        if (path := root / folder / image.parent.name / image.name).is_file():
            return folder, image_size(path)
    return "imgs", USUAL_SIZE
