"""Whole commands in processes of their own, start-up included, with `surround_r50`'s model."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from surround.bench.drives import filmed_drive, run_on
from surround.bench.timing import Bench, Row
from surround.engine.checkpoint import save_weights
from surround.engine.config import config_text


def rows(bench: Bench) -> Iterator[Row]:
    """The weights are random, so the meshes are nearly flat and the boxes few."""
    yield min((_timed("--help", "cpu", ["--help"]) for _ in range(3)), key=lambda row: row.ours_ms)
    with filmed_drive(bench.quick) as scene, tempfile.TemporaryDirectory() as scratch:
        root, frames = scene.root, f"{len(scene)} frames"
        for height, width in bench.model_sizes:
            out, label = Path(scratch, str(height)), f"{frames} of {height}x{width}"
            run = run_on("surround_r50", scene, (height, width), bench.quick)
            weights, config = out / "model.safetensors", out / "config.py"
            save_weights(weights, run.build_model(), run.options)
            config.write_text(config_text(run.options), encoding="utf-8")
            for device in bench.devices:
                yield _timed(
                    f"predict, {label}", device, ["predict", weights, root, "--out", out / device]
                )
                if not bench.quick:
                    yield _timed(
                        f"test, {label}", device, ["test", config, weights, "--work-dir", out]
                    )
            if not bench.quick:
                size = ["--image-size", height, width]
                yield _timed(
                    f"layout, {label}", "cpu", ["layout", root, "--out", out / "layouts", *size]
                )
        if not bench.quick:
            yield _timed(f"labels, {frames}", "cpu", ["labels", root, "--out", out / "labels"])
            mesh = ["mesh", out / "labels", "--data", root, "--out", out / "drive.glb"]
            yield _timed(f"mesh, {frames}", "cpu", mesh)


def _timed(name: str, device: str, arguments: list) -> Row:
    environment = os.environ | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})
    command = [sys.executable, "-m", "surround.bench.stopwatch", sys.executable, "-m", "surround"]
    done = subprocess.run(
        [*command, *map(str, arguments)], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise ChildProcessError(f"surround {name} failed: {done.stderr[-2000:]}")
    elapsed_ms, peak_mb = map(float, done.stdout.split())
    return Row(f"surround {name}", device, elapsed_ms, peak_mb=peak_mb)
