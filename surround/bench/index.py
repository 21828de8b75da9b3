"""Opening tables of trainval's size: 34,000 frames, 2.6 M sensor records, 1.2 M boxes."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

from surround.bench.timing import Bench, Row
from surround.data.nuscenes import NuScenes
from surround.memory import peak_memory_mb
from surround.synthetic.tables import write_large_tables


def rows(bench: Bench) -> Iterator[Row]:
    scenes = 2 if bench.quick else 850
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, XDG_CACHE_HOME=scratch):
        root = Path(scratch, "data")
        write_large_tables(root / "v1.0-trainval", scenes)
        for which in ("first", "later"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as fresh:
                frames, elapsed_ms, peak_mb = fresh.submit(_open, root).result()
            yield Row(f"{which} open, {frames} frames", "cpu", elapsed_ms, peak_mb=peak_mb)


def _open(root: Path) -> tuple[int, float, float]:
    began = time.perf_counter()
    dataset = NuScenes(root)
    dataset[len(dataset) - 1]
    return len(dataset), 1e3 * (time.perf_counter() - began), peak_memory_mb()
