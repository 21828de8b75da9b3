"""The trainer's own steps, from 1600x900 JPEGs on disk. A GPU trains with `--amp` and workers."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import torch
from torch.nn import functional

from surround.bench.drives import blank_views, filmed_drive, run_on
from surround.bench.flashocc import FlashOccM0
from surround.bench.floors import count_multiply_adds, floor_ms
from surround.bench.timing import LARGE, Bench, Row, Work, milliseconds, peak_mb
from surround.bench.usual_loading import normalised
from surround.classes import UNKNOWN
from surround.data.clips import Draw
from surround.data.nuscenes import NuScenes
from surround.engine.launch import launch
from surround.engine.trainer import Trainer
from surround.perception.runs import Run
from surround.perception.samples import BatchMaker
from surround.perception.task import PerceptionTask

STEPS = {"cpu": (1, 2), "cuda": (25, 40)}
"""Untimed, which also use up what the workers loaded meanwhile; and timed."""


def rows(bench: Bench) -> Iterator[Row]:
    with filmed_drive(bench.quick) as scene:
        for device, size in itertools.product(bench.devices, bench.model_sizes):
            is_gpu = device == "cuda" and not bench.quick
            options = {
                "train_dataloader": dict(
                    batch_size=4 if is_gpu else 1,
                    num_workers=min(torch.get_num_threads(), 8) * is_gpu,
                ),
                "compile": is_gpu and size != LARGE,
            }
            steps = (1, 1) if bench.quick or (device, size) == ("cpu", LARGE) else STEPS[device]
            for name in ("realtime_r50", "surround_r50")[: 1 if bench.quick else 2]:
                run = run_on(name, scene, size, bench.quick).changed(options, scene.root / "run")
                row = _row(run, scene, device, steps)
                if name == "realtime_r50" and size != LARGE:
                    theirs = _per_step(_flashocc(run, scene, device), device, steps)
                    baseline = "FlashOcc M0's layers, eager float32, loading nothing"
                    row = replace(row, baseline=baseline, baseline_ms=theirs)
                yield row


def _row(run: Run, scene: NuScenes, device: str, steps: tuple[int, int]) -> Row:
    settings, fabric = run.settings, launch(amp=device == "cuda", accelerator=device)
    task, (height, width) = PerceptionTask(settings, scene), settings.image_size
    trainer = Trainer(task, settings, run.options, run.folder, fabric)
    task.prepare(fabric)
    with closing(trainer.steps(sum(steps) + 1, quiet=True)) as stream:
        elapsed, peak = _per_step(stream.__next__, device, steps), peak_mb(stream.__next__, device)
    if device == "cuda":  # with the weights and the optimiser's state, to say what it fits in
        peak = torch.cuda.max_memory_allocated() / 1e6
    meta = torch.device("meta")
    cost = count_multiply_adds(run.build_model().to(meta), blank_views((height, width)).to(meta))
    name = f"training step of {task.batch_size} frames, {run.source.stem}, {height}x{width}"
    name += ", mixed precision" * (device == "cuda") + ", compiled" * bool(settings.compile)
    floor = floor_ms(device, multiply_adds=3 * cost * task.batch_size)
    return Row(name, device, elapsed, peak_mb=peak, floor_ms=floor)


def _per_step(step: Work, device: str, steps: tuple[int, int]) -> float:
    _, timed = (milliseconds(lambda n=n: [step() for _ in range(n)], device) for n in steps)  # type: ignore[misc]
    return timed / steps[1]


def _flashocc(run: Run, scene: NuScenes, device: str) -> Work:
    draws = [Draw(0)] * run.settings.train_dataloader.batch_size
    batch = BatchMaker(scene, run.settings, ["occupancy"])(draws).to(torch.device(device))
    model, images = FlashOccM0(run.settings.grid.build()).to(device), normalised(batch.views.images)
    optimizer, labels = torch.optim.AdamW(model.parameters(), 1e-4), batch.targets.semantics.long()

    def step() -> None:
        logits = model(images, batch.views).flatten(0, -2)
        functional.cross_entropy(logits, labels.flatten(), ignore_index=UNKNOWN).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step
