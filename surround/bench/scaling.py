"""A long drive against its first tenth. A speed-up of 1 or more is no worse than linear."""

from collections.abc import Callable, Iterator
from functools import partial

from surround.bench.drives import drive, grid_of, workers
from surround.bench.timing import Bench, Row, milliseconds
from surround.data.nuscenes import NuScenes
from surround.fusion.fuse import fuse
from surround.labels.folder import write_labels
from surround.labels.maker import LabelMaker
from surround.layout.folder import write_layouts
from surround.layout.scene import Style
from surround.mesh.files import save_street
from surround.sources import Grids


def rows(bench: Bench) -> Iterator[Row]:
    frames = 10 if bench.quick else 400
    with drive(frames, bench.quick) as long:
        short, made = long.subset(list(range(frames // 10))), long.root / "made"
        maker, style = LabelMaker(grid_of(long)), Style((32, 88) if bench.quick else (256, 704))
        out, shared = long.root / "layouts", (workers(bench.quick), True)
        jobs: dict[str, Callable[[NuScenes], object]] = {
            "labels": lambda scene: write_labels(scene, made, maker, *shared),
            "mesh": lambda scene: save_street(long.root / "drive.glb", fuse(scene, Grids(made))),
            "layout": lambda scene: write_layouts(scene, out, Grids(made), style, *shared),
        }
        for name, job in jobs.items():
            job(long.subset([0, 1]))  # so that Numba has compiled
            short_ms, long_ms = (milliseconds(partial(job, scene)) for scene in (short, long))
            baseline = f"ten times {len(short)} frames"
            yield Row(f"{name} of {frames} frames", "cpu", long_ms, baseline, 10 * short_ms)
