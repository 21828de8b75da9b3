"""A frame's images from six videos, against decoding them whole, and against JPEG files."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import yaml
from PIL import Image, ImageChops

from surround.bench.drives import filmed_drive
from surround.bench.timing import Bench, Row, race
from surround.data.images import covering
from surround.data.nuscenes import NuScenes
from surround.perception.views import Shots
from surround.render.video import write_video


def rows(bench: Bench) -> Iterator[Row]:
    size, repeats = bench.sizes[0], bench.repeats(8)
    with filmed_drive(bench.quick) as scene, tempfile.TemporaryDirectory() as scratch:
        frame, cameras = scene[0], {}
        for camera, path in zip(frame.cameras, frame.images, strict=True):
            image, file = Image.open(str(path)), Path(scratch, f"{camera.name}.mp4")
            write_video(
                file, (ImageChops.offset(image, 9 * n, 0) for n in range(2 * repeats + 4)), 10
            )
            pose, intrinsics = camera.key_from_cam.matrix.tolist(), camera.intrinsics.tolist()
            cameras[camera.name] = dict(images=str(file), intrinsics=intrinsics, matrix=pose)
        (rig := Path(scratch, "rig.yaml")).write_text(yaml.safe_dump({"cameras": cameras}))
        frames, wanted = itertools.cycle(NuScenes(rig)), covering(frame.cameras[0], size)
        players = [av.open(file).decode(video=0) for file in Path(scratch).glob("*.mp4")]

        def whole() -> object:
            return [next(each).to_image().resize((wanted.width, wanted.height)) for each in players]

        name = f"video, six H.264 frames to {size[0]}x{size[1]}"
        for baseline, theirs in (
            ("whole frames, resized by Pillow", whole),
            ("our own reading of JPEG files", lambda: Shots.of([frame], size).views()),
        ):
            yield race(
                name, lambda: Shots.of([next(frames)], size).views(), baseline, theirs, repeats
            )
