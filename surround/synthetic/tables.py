"""Tables with nuScenes' record counts and sizes, but no sensor files, for measuring the reader."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from tqdm import trange

from surround.data.writer import TABLES

FRAMES, TRACKS = 40, 35
LOG = "n000-2000-01-01-00-00-00+0000"
RECORDS = {
    **{
        f"CAM_{name}": 6
        for name in ("FRONT", "FRONT_LEFT", "FRONT_RIGHT", "BACK", "BACK_LEFT", "BACK_RIGHT")
    },
    **{f"RADAR_{number}": 6 for number in range(5)},
    "LIDAR_TOP": 11,
}
"""Each sensor's records for one key frame, sweeps included."""
INTRINSICS = [
    [1266.417203046554, 0, 816.2670197447984],
    [0, 1266.417203046554, 491.5070657929],
    [0, 0, 1],
]

Records = Iterator[tuple[str, dict[str, Any]]]


def write_large_tables(folder: Path, scenes: int) -> None:
    """850 scenes match trainval. The files are indented as nuScenes' are, and streamed to disk."""
    folder.mkdir(parents=True)
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / f"{name}.json").open("wb")) for name in TABLES}
        for file in files.values():
            file.write(b"[")
        for table, record in _records(scenes):
            text = msgspec.json.format(msgspec.json.encode(record), indent=1).replace(b"\n ", b"\n")
            files[table].write((b",\n" if files[table].tell() > 1 else b"\n") + text)
        for file in files.values():
            file.write(b"\n]")


def _records(scenes: int) -> Records:
    yield "category", dict(token="car", name="vehicle.car")
    yield "attribute", dict(token=_token("parked"), name="vehicle.parked")
    for channel in RECORDS:
        modality = channel.split("_")[0].lower().replace("cam", "camera")
        yield "sensor", dict(token=channel, channel=channel, modality=modality)
    rng = np.random.default_rng(0)
    for scene in trange(scenes, desc="writing tables", delay=2):
        turn = rng.normal(size=4)
        pose = dict(
            rotation=(turn / np.linalg.norm(turn)).tolist(),
            translation=rng.uniform(0, 2000, 3).tolist(),
        )
        yield "scene", dict(token=_token(scene), name=f"scene-{scene:04}")
        for channel in RECORDS:
            token = _token(scene, channel)
            yield (
                "calibrated_sensor",
                dict(token=token, sensor_token=channel, camera_intrinsic=INTRINSICS, **pose),
            )
        for track in range(TRACKS):
            yield "instance", dict(token=_token(scene, "track", track), category_token="car")
        for frame in range(FRAMES):
            yield from _frame(scene, frame, pose)


def _frame(scene: int, frame: int, pose: dict[str, Any]) -> Records:
    sample, time = _token(scene, frame), 1_532_402_927_647_951 + 500_000 * (100 * scene + frame)
    yield "sample", dict(token=sample, timestamp=time, scene_token=_token(scene))
    for channel, count in RECORDS.items():
        for sweep in range(count):
            token = _token(sample, channel, sweep)
            yield "ego_pose", dict(token=token, timestamp=time + sweep, **pose)
            yield "sample_data", dict(
                token=token, sample_token=sample, ego_pose_token=token,
                calibrated_sensor_token=_token(scene, channel), timestamp=time + sweep,
                fileformat="jpg", is_key_frame=sweep == 0, height=900, width=1600,
                filename=f"samples/{channel}/{LOG}__{channel}__{time + sweep}.jpg",
                prev=token, next=token,
            )  # fmt: skip
    for track in range(TRACKS):
        before, own, after = (
            _token(scene, track, i, "box") if 0 <= i < FRAMES else ""
            for i in range(frame - 1, frame + 2)
        )
        yield "sample_annotation", dict(
            token=own, sample_token=sample, instance_token=_token(scene, "track", track),
            visibility_token="4", attribute_tokens=[_token("parked")], size=[1.871, 4.488, 1.515],
            prev=before, next=after, num_lidar_pts=9, num_radar_pts=0, **pose,
        )  # fmt: skip


def _token(*key: object) -> str:
    return hashlib.md5(repr(key).encode(), usedforsecurity=False).hexdigest()
