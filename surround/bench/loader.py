"""One thread's work for a training frame, from 1600x900 JPEGs to images and every target."""

import itertools
from collections.abc import Iterator
from functools import partial

import torch
from threadpoolctl import threadpool_limits

from surround.bench.drives import filmed_drive, run_on
from surround.bench.timing import Bench, Row, milliseconds, race
from surround.bench.usual_loading import depth_maps, heat_by_box, whole_images
from surround.data.clips import Draw
from surround.data.images import Framing
from surround.data.nuscenes import NuScenes
from surround.geometry import Boxes
from surround.perception.losses.depth import sighted
from surround.perception.losses.detection import place_boxes
from surround.perception.runs import Run
from surround.perception.samples import BatchMaker, Targets
from surround.perception.views import Shots


def rows(bench: Bench) -> Iterator[Row]:
    threads = torch.get_num_threads()
    with filmed_drive(bench.quick) as scene:
        for size in bench.sizes:
            try:
                torch.set_num_threads(1)
                with threadpool_limits(1):
                    found = list(
                        _rows(run_on("surround_r50", scene, size, bench.quick), scene, bench)
                    )
            finally:
                torch.set_num_threads(threads)
            yield from found


def _rows(run: Run, scene: NuScenes, bench: Bench) -> Iterator[Row]:
    """Both sides use our code for the scan, the voxels and the SDF's targets."""
    model = run.build_model()
    size, detector = model.image_size, model.detector
    assert detector is not None
    make = BatchMaker(scene, run.settings, list(model.heads))
    patches = [n // model.stride for n in size]
    blank = make([Draw(0)]).shots.blank
    draws = [(Draw(seed % len(scene), seed) for seed in itertools.count()) for _ in range(3)]

    def ours() -> None:
        batch = make([next(draws[0])])
        sighted(batch.views, batch.targets.points, batch.targets.point_labels, *patches)
        place_boxes(batch.targets, detector)

    def theirs() -> None:
        frame, framings, arrays = make.load(draw := next(draws[1]))
        whole_images(frame, size, framings)
        targets = Targets.stack([arrays])
        depth_maps(targets.points[0], blank, model.stride)
        heat_by_box(
            scene.boxes(draw.frame) or Boxes.none(), detector.grid, detector.labels.tolist()
        )

    frame, label, repeats = scene[0], f"{size[0]}x{size[1]}", bench.repeats(15)
    decoding = min(milliseconds(partial(Shots.of, [frame], size)) for _ in range(repeats))
    baseline = "whole images, and loops for targets"
    yield race(
        f"loader, a frame with all targets, {label}",
        ours,
        baseline,
        theirs,
        repeats,
        "cpu",
        decoding,
    )
    yield race(
        f"loader, six images alone, {label}",
        lambda: Shots.of([frame], size).views(),
        "whole images",
        partial(whole_images, frame, size, [Framing()] * len(frame.cameras)),
        repeats,
        floor_ms=decoding,
    )
    realtime = BatchMaker(scene, run.settings, ["occupancy"])
    yield race(
        f"loader, a worker's part for occupancy alone, {label}",
        lambda: realtime([next(draws[2])]),
        None,
        None,
        repeats,
        "cpu",
        decoding,
    )
