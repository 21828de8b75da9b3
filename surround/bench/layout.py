"""`surround layout` for six 704x256 cameras, from the source's files to the layouts'."""

from collections.abc import Iterator
from functools import partial

from surround.bench.drives import drive, workers
from surround.bench.timing import Bench, Row, milliseconds
from surround.layout.folder import write_layouts
from surround.layout.scene import Style
from surround.sources import open_source


def rows(bench: Bench) -> Iterator[Row]:
    frames, style = (1, Style((32, 88))) if bench.quick else (12, Style((256, 704)))
    with drive(frames, bench.quick) as scene:
        for name in ("labels", "truth", "boxes"):
            source, out = open_source(name, scene), scene.root / name
            write_layouts(scene.subset([0]), out / "first", source, style)  # Numba compiles
            for processes in sorted({0, workers(bench.quick)} - {1}):
                work = partial(write_layouts, scene, out / str(processes), source, style, processes)
                title = f"six layouts from {name}, {max(processes, 1)} at a time"
                yield Row(title, "cpu", milliseconds(work) / frames)
