"""An exported model in ONNX Runtime, from JPEG files to labels, against our own predictor."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from surround.bench.drives import filmed_drive, run_on
from surround.bench.timing import Bench, Row, Work, race
from surround.engine.checkpoint import save_weights
from surround.perception.deploy.export import export
from surround.perception.predictor import Predictor

VOXELS_ALONE = {"model.heads": dict(detection=None, sdf=None), "model.temporal.frames": 1}


def rows(bench: Bench) -> Iterator[Row]:
    size = bench.sizes[0]
    with filmed_drive(bench.quick) as scene, tempfile.TemporaryDirectory() as scratch:
        weights, exported = Path(scratch, "a.safetensors"), Path(scratch, "a.onnx")
        run = run_on("realtime_r50", scene, size, bench.quick)
        run = run.changed(VOXELS_ALONE if bench.quick else {}, run.folder)
        save_weights(weights, run.build_model(), run.options)
        export(weights, exported, [scene[0]])

        def streamed(path: Path) -> Work:
            predictor, frames = Predictor.load(path, "cpu"), itertools.cycle(scene)
            return lambda: predictor(next(frames)).semantics

        name = f"ONNX Runtime, realtime_r50, {size[0]}x{size[1]}"
        yield race(name, streamed(exported), "our predictor", streamed(weights), bench.repeats(5))
