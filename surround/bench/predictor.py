"""The streaming predictor, with random weights, on a drive whose poses change every frame.

On a CPU a frame starts as JPEG files, and on a GPU as images of the input's size on the device.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch

from surround.bench.drives import blank_views, filmed_drive, run_on
from surround.bench.flashocc import FlashOccM0
from surround.bench.floors import count_multiply_adds, floor_ms
from surround.bench.timing import LARGE, Bench, Row, Size, Work, race
from surround.bench.usual_loading import normalised, whole_images
from surround.data.frame import Frame
from surround.data.images import Framing, framed
from surround.data.nuscenes import NuScenes
from surround.geometry import Pose, VoxelGrid
from surround.perception.predictor import Predictor
from surround.perception.runs import Run
from surround.perception.views import Shots


def rows(bench: Bench) -> Iterator[Row]:
    with filmed_drive(bench.quick) as scene:
        for device, size in itertools.product(bench.devices, bench.model_sizes):
            yield from _rows(bench, scene, device, size)


def _rows(bench: Bench, scene: NuScenes, device: str, size: Size) -> Iterator[Row]:
    frames = [frame if device == "cpu" else _on_device(frame, size, device) for frame in scene]
    realtime, full = (
        run_on(name, scene, size, bench.quick) for name in ("realtime_r50", "surround_r50")
    )
    label = f"{size[0]}x{size[1]}"
    repeats = bench.repeats(50 if device == "cuda" else 2 if size == LARGE else 5)

    views, meta = blank_views(size), torch.device("meta")

    def streamed(run: Run, compiles: bool = False, fast: bool = True) -> Work:
        predictor = Predictor(run.build_model().to(device), fast=fast, compile=compiles)
        drive = _endless(frames)

        def predict() -> object:
            prediction = predictor(next(drive))
            return prediction.semantics, prediction.boxes

        for _ in range(4 if compiles else 0):  # to compile, to warm up and to record the graph
            predict()
        return predict

    def contest(name: str, run: Run, compiles: bool, baseline: str, theirs: Work) -> Row:
        """A CPU's floor counts only the multiplications that Winograd's form leaves."""
        cost = done = count_multiply_adds(run.build_model().to(meta).eval(), views.to(meta))
        if device == "cpu":
            done = count_multiply_adds(Predictor(run.build_model()).model, views)
        name = f"predictor, {name}, {label}, {cost / 1e9:.0f} G multiply-adds"
        name += ", half precision" * (device == "cuda") + ", compiled" * compiles
        floor = floor_ms(device, multiply_adds=done)
        row = race(name, streamed(run, compiles), baseline, theirs, repeats, device, floor)
        return replace(row, peak_mb=None) if compiles else row  # a graph's memory is its own

    compiles = device == "cuda" and size != LARGE and not bench.quick
    rival, predict = bench.against.get("predictor") or (
        "FlashOcc M0's layers, eager float32",
        _flashocc(realtime.settings.grid.build(), size, device),
    )
    drive = _endless(frames)
    yield contest("realtime_r50", realtime, compiles, rival, lambda: predict(next(drive)))
    yield contest("all heads", full, compiles, "eager float32", streamed(full, fast=False))
    for name in ("realtime_r50", "history8_r50")[: 1 if bench.quick or size == LARGE else 2]:
        base = run_on(name, scene, size, bench.quick)
        eight, one = (base.changed({"model.temporal.frames": n}, base.folder) for n in (8, 1))
        yield contest(f"{name} with 8 frames", eight, False, "with one frame", streamed(one))


def _flashocc(grid: VoxelGrid, size: Size, device: str) -> Callable[[Frame], object]:
    model, blank = FlashOccM0(grid).eval().to(device), blank_views(size).to(torch.device(device))

    @torch.no_grad()
    def predict(frame: Frame) -> np.ndarray:
        if device == "cpu":
            images = whole_images(frame, size, [Framing()] * len(frame.cameras))
        else:
            images = normalised(torch.stack(frame.images))  # type: ignore[arg-type]
        return model(images, blank)[0].softmax(-1).argmax(-1).byte().cpu().numpy()

    return predict


def _on_device(frame: Frame, size: Size, device: str) -> Frame:
    images = Shots.of([frame], size).views().images.to(device)
    cameras = tuple(framed(camera, size) for camera in frame.cameras)
    return replace(frame, cameras=cameras, images=tuple(images))


def _endless(frames: list[Frame]) -> Iterator[Frame]:
    """One drive without a break, in which each camera's pose differs from the frame before's."""
    shaken = [
        replace(frame.transformed(Pose.from_yaw(0.002 * i, (0.01 * i, 0, 0))), timestamp_us=None)
        for i, frame in enumerate(frames)
    ]
    return itertools.cycle(shaken)
