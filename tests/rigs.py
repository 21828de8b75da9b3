"""A scene of any dataset, saved again as a user with a rig file would have it."""

import shutil

import numpy as np
import yaml

from surround.classes import DETECTION_LABELS, OCCUPANCY_CLASSES
from surround.geometry.pose import quaternion_from_rotation


def seconds(time_us):
    return f"{time_us // 10**6}.{time_us % 10**6:06d}"


def placed(pose):
    wxyz = quaternion_from_rotation(pose.linear)
    return dict(position=pose.translation.tolist(), quaternion_wxyz=wxyz.tolist())


def save_rig(scene, folder):
    """Gives the rig file's content, which `write_rig` writes."""
    rig, poses = dict(cameras={}, timestamps="frames.txt", poses="poses.txt"), {}
    for n, (_, camera) in enumerate(scene.mounted_cameras()[: len(scene[0].cameras)]):
        (folder / camera.name).mkdir(parents=True)
        times = [scene.exposures_us(i)[n] for i in range(len(scene))]
        for i, frame in enumerate(scene):
            shutil.copy(frame.images[n], folder / camera.name / f"frame{i + 8}.jpg")
            poses[times[i]] = frame.world_from_key @ frame.cameras[n].drift
            poses[frame.timestamp_us] = frame.world_from_key
        (folder / f"{camera.name}.txt").write_text("\n".join(map(seconds, times)))
        rig["cameras"][camera.name] = dict(
            images=camera.name,
            timestamps=f"{camera.name}.txt",
            intrinsics=camera.intrinsics.tolist(),
            **placed(camera.key_from_cam),
        )
    (folder / "frames.txt").write_text("\n".join(map(seconds, scene.timestamps_us)))
    lines = [
        [seconds(time_us), *pose.translation, *np.roll(quaternion_from_rotation(pose.linear), -1)]
        for time_us, pose in sorted(poses.items())
    ]
    (folder / "poses.txt").write_text("\n".join(" ".join(map(str, line)) for line in lines))
    return rig


def add_labels(rig, scene, folder):
    """Scans in the ego's own frame, and boxes."""
    (folder / "scans").mkdir()
    lines = ["frame,class,x,y,z,length,width,height,yaw,track"]
    for i in range(len(scene)):
        np.save(folder / f"scans/{i + 8}.npy", scene.scan(i).points)
        boxes = scene.boxes(i)[np.isin(scene.boxes(i).label, DETECTION_LABELS)]
        for label, *values, track in zip(
            boxes.label, *boxes.center.T, *boxes.size.T, boxes.yaw, boxes.track, strict=True
        ):
            lines.append(",".join(map(str, [i + 8, OCCUPANCY_CLASSES[label], *values, track])))
    (folder / "boxes.csv").write_text("\n".join(lines))
    return rig | dict(lidar=dict(scans="scans", position=[0, 0, 0], yaw_deg=0), boxes="boxes.csv")


def write_rig(rig, folder):
    (path := folder / "my rig.yaml").write_text(yaml.safe_dump(rig, sort_keys=False))
    return path
