"""`surround labels` on a scene of nuScenes' length, from the scans' files to the labels'."""

from collections.abc import Iterator
from functools import partial

from surround.bench.drives import drive, grid_of, workers
from surround.bench.timing import Bench, Row, milliseconds
from surround.labels.folder import write_labels
from surround.labels.maker import LabelMaker


def rows(bench: Bench) -> Iterator[Row]:
    frames, sweeps = (2, 1) if bench.quick else (40, 9)
    with drive(frames, bench.quick, sweeps) as scene:
        grid, out = grid_of(scene), scene.root / "made"
        write_labels(scene.subset([0]), out, LabelMaker(grid))  # so that Numba has compiled
        for name, with_sweeps in (("key frames", False), (f"{sweeps} sweeps each", True)):
            maker = LabelMaker(grid, sweeps=with_sweeps)
            work = partial(write_labels, scene, out, maker, workers(bench.quick), overwrite=True)
            yield Row(f"labels, a frame of {frames}: {name}", "cpu", milliseconds(work) / frames)
