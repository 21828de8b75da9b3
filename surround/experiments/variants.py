"""Runs that differ in one thing, trained side by side."""

import logging
import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed

import torch
from filelock import FileLock
from lightning.fabric import Fabric

from surround.engine.devices import default_device
from surround.engine.launch import launch
from surround.perception.runs import Run

KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}
"""glibc otherwise maps and clears every large tensor anew, at a tenth of the training time."""

log = logging.getLogger(__name__)


def side_by_side(finish: Callable[[str], None], names: Sequence[str], jobs: int) -> None:
    """Each in a process of its own, `jobs` at a time. The first to fail stops the others."""
    os.environ.update(KEEP_FREED_MEMORY)
    threads = max(torch.get_num_threads() // jobs, 1)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(
        jobs, context, torch.set_num_threads, (threads,), max_tasks_per_child=1
    ) as pool:
        started = {pool.submit(finish, name): name for name in names}
        try:
            for count, job in enumerate(as_completed(started), 1):
                job.result()
                log.info("Scored %s (%d of %d)", started[job], count, len(names))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for child in multiprocessing.active_children():
                child.terminate()


def train_after(image_stage: Run, run: Run) -> Fabric:
    """Whichever run first needs the shared `image_stage` trains it, while the others wait."""
    fabric = launch(amp=default_device().type == "cuda", dtype=run.settings.optim_wrapper.dtype)
    if run.settings.image_stage:
        with FileLock(image_stage.folder.with_name(".image_stage.lock")):
            image_stage.train(fabric, resume="auto")
    run.train(fabric, resume="auto")
    return fabric
