"""Timing one way against another, in turns, so that both meet the same noise."""

import itertools
import os
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from torch.autograd.profiler import profile

from surround.report import Cell, Table

Work = Callable[[], object]
Size = tuple[int, int]

USUAL, LARGE, TINY = (256, 704), (512, 1408), (32, 64)


@dataclass(frozen=True)
class Bench:
    """What to time.

    Attributes:
        command: runs `surround` with these arguments, in this process.
        quick: small inputs, only to see that it runs.
        large: whole models too are timed at 512x1408, as the ops and the loader always are.
        against: outside implementations, by group, with the import path of each.
    """

    command: Callable[[list[str]], None]
    devices: tuple[str, ...] = ("cpu",)
    quick: bool = False
    large: bool = False
    against: Mapping[str, tuple[str, Callable]] = field(default_factory=dict)

    @property
    def sizes(self) -> list[Size]:
        return [TINY] if self.quick else [USUAL, LARGE]

    @property
    def model_sizes(self) -> list[Size]:
        return self.sizes[: 1 + self.large]

    def repeats(self, usual: int) -> int:
        return 1 if self.quick else usual


@dataclass(frozen=True)
class Row:
    """`peak_mb` is a whole process's, or else that of the tensors which the work allocates."""

    name: str
    device: str
    ours_ms: float
    baseline: str | None = None
    baseline_ms: float | None = None
    peak_mb: float | None = None
    floor_ms: float | None = None


def race(
    name: str,
    ours: Work,
    baseline: str | None,
    theirs: Work | None,
    repeats: int,
    device: str = "cpu",
    floor_ms: float | None = None,
) -> Row:
    """Median times, after one untimed run of each."""
    rivals = [ours, theirs] if theirs else [ours]
    times = [[milliseconds(work, device) for work in rivals] for _ in range(repeats + 1)]
    ours_ms, baseline_ms, *_ = *map(statistics.median, zip(*times[1:], strict=True)), None
    return Row(name, device, ours_ms, baseline, baseline_ms, peak_mb(ours, device), floor_ms)


def milliseconds(work: Work, device: str = "cpu") -> float:
    began = time.perf_counter()
    work()
    if device == "cuda":
        torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - began)


def peak_mb(work: Work, device: str) -> float | None:
    """The most that `work` adds to the memory of tensors."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it announces every start and stop
    with profile(profile_memory=True) as trace:
        work()
    events = (event for event in trace.kineto_results.events() if event.name() == "[memory]")
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return max(itertools.accumulate(changes, initial=0)) / 1e6 or None


def bench_table(rows: list[Row]) -> Table:
    cells: list[list[Cell]] = [
        [
            r.name,
            r.device,
            r.ours_ms,
            r.floor_ms,
            r.baseline,
            r.baseline_ms,
            r.baseline_ms and r.baseline_ms / r.ours_ms,
            r.peak_mb and round(r.peak_mb),
        ]
        for r in rows
    ]
    columns = ["", "device", "ours (ms)", "floor (ms)", "baseline", "its time (ms)", "speed-up"]
    notes = [f"CPU threads: {torch.get_num_threads()}."]
    if any(row.device == "cuda" for row in rows):
        notes.append(f"GPU: {torch.cuda.get_device_name()}.")
    return Table("Speed", [*columns, "peak (MB)"], cells, notes, decimals=3)
