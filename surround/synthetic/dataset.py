"""Drives through towns, written as a dataset."""

import math
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from surround.data.writer import DatasetWriter, write_dataset
from surround.engine.loading import prefetch
from surround.errors import InputError
from surround.geometry import OCC3D_GRID, Rig, VoxelGrid
from surround.synthetic.captions import caption, describe
from surround.synthetic.mapping import road_map
from surround.synthetic.sensors import Recording
from surround.synthetic.town import Town

VERSION = "v1.0-towns"
FRAME_GAP_US = 500_000
START_US, SCENE_GAP_US = 1_600_000_000_000_000, 10_000_000_000
MAX_SCENES, MAX_FRAMES, MAX_SWEEPS, MAX_PIXELS = 100_000, 2_000, 49, 2**25
LEAST_SHARE = 4
"""Workers may split a drive into runs of about this many frames. Each builds the town anew."""


@dataclass(frozen=True)
class Towns:
    """What to generate: one drive of `frames` frames in each of `scenes` towns.

    Attributes:
        val_scenes: how many of them are held out; by default a fifth.
        grid: of the occupancy labels.
        box_reach: objects are annotated within this many metres along both x and y; by default
            as far as the grid goes, and at least 60.
        sweeps: scans between each two frames, without classes. nuScenes has 9.
    """

    scenes: int = 10
    frames: int = 40
    seed: int = 0
    val_scenes: int | None = None
    rig: Rig = field(default_factory=Rig.like_nuscenes)
    grid: VoxelGrid = OCC3D_GRID
    box_reach: float | None = None
    sweeps: int = 0

    def __post_init__(self) -> None:
        limits = ("scenes", 1, MAX_SCENES), ("frames", 1, MAX_FRAMES), ("sweeps", 0, MAX_SWEEPS)
        for name, least, most in limits:
            if not least <= getattr(self, name) <= most:
                raise InputError(f"{name} must be {least} to {most:,}, not {getattr(self, name)}")
        if not 0 <= self.held_out <= self.scenes:
            raise InputError(f"{self.val_scenes} of {self.scenes} scenes cannot be held out")
        for camera in self.rig.cameras:
            if not (
                min(camera.height, camera.width) > 0 and camera.height * camera.width <= MAX_PIXELS
            ):
                raise InputError(
                    f"{camera.name}: an image has 1 to {MAX_PIXELS:,} pixels, "
                    f"not {camera.width}x{camera.height}"
                )

    @property
    def held_out(self) -> int:
        usual = max(round(self.scenes / 5), int(self.scenes > 1))
        return usual if self.val_scenes is None else self.val_scenes

    def write(self, root: Path | str, workers: int = 0) -> None:
        """`root` must be new or empty. The result does not depend on the number of `workers`."""
        rounds = self.scenes / max(workers, 1)
        shares = 1 if rounds.is_integer() else math.ceil(min(4 / rounds, self.frames / LEAST_SHARE))
        jobs = [
            (scene, frames.tolist())
            for scene in range(self.scenes)
            for frames in np.array_split(np.arange(self.frames), shares)
        ]
        progress = tqdm(desc="generate", total=self.scenes * self.frames, unit="frame")
        with write_dataset(Path(root), VERSION) as writer, progress:
            parts = prefetch(partial(self._record, writer.root), jobs, min(workers, len(jobs)))
            with closing(parts):  # stops the workers before their folder is removed
                for part in parts:
                    writer.merge(part)
                    progress.update(len(part.tables["sample"]))

    def _record(self, root: Path, job: tuple[int, list[int]]) -> DatasetWriter:
        """Each split counts its own towns, so that more training towns leave the others alone."""
        (scene, frames), writer = job, DatasetWriter(root, VERSION)
        first_val = self.scenes - self.held_out
        split, number = ("train", scene) if scene < first_val else ("val", scene - first_val)
        name, start_us = f"town-{self.seed}-{split}-{number:04}", START_US + scene * SCENE_GAP_US
        times_us = [start_us + i * FRAME_GAP_US for i in range(self.frames)]
        seed = [self.seed, split == "val", number]
        town = Town(seed, (times_us[-1] - start_us) / 1e6, start_us)
        if frames[0] == 0:
            town.scene.save(root / "meshes" / f"{name}.npz")
            writer.add_map(name, road_map(town))
            writer.describe(name, describe(town, times_us))
        for i in frames:
            now, token = Recording(town, self.rig, times_us[i], self.grid), f"{name}-{i:04}"
            truth = (
                now.boxes(self.box_reach or max(self.grid.reach, 60)),
                now.scan(),
                now.occupancy(),
            )
            frame = now.frame(name, token)
            for step in range(self.sweeps if i else 0, 0, -1):
                time_us = times_us[i] - step * FRAME_GAP_US // (self.sweeps + 1)
                then = Recording(town, self.rig, time_us, self.grid)
                key_from_ego = now.world_from_key.inverse() @ then.world_from_key
                writer.add_sweep(frame, time_us, key_from_ego, then.scan(), self.rig)
            writer.add(frame, split, *truth, self.rig)
            writer.add_caption(token, **caption(town, times_us[i]))
        return writer
