"""The files that the Occ3D and nuScenes challenge servers take."""

import zipfile
from pathlib import Path

import numpy as np

from surround.data.occupancy import regrid
from surround.data.results import encode_detections, results_writer
from surround.files import atomic_path
from surround.geometry import OCC3D_GRID, Boxes, VoxelGrid

OCCUPANCY_NAME = "occupancy_submission.zip"
DETECTIONS_NAME = "results_nusc.json"


class Submission:
    """Frames gather in `scratch`, from any number of processes, until one of them packs them."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch

    def add_occupancy(self, token: str, semantics: np.ndarray, grid: VoxelGrid) -> None:
        np.savez_compressed(self.scratch / f"{token}.npz", regrid(semantics, grid, OCC3D_GRID))

    def add_boxes(self, token: str, world_boxes: Boxes) -> None:
        (self.scratch / f"{token}.json").write_bytes(encode_detections(token, world_boxes))

    def pack(self, tokens: list[str], folder: Path) -> list[Path]:
        """Write whichever of the two files there is content for."""
        written = []
        if any(self.scratch.glob("*.npz")):
            written.append(folder / OCCUPANCY_NAME)
            with atomic_path(written[-1]) as draft, zipfile.ZipFile(draft, "w") as archive:
                for token in tokens:
                    archive.write(self.scratch / f"{token}.npz", f"submission/{token}.npz")
        if any(self.scratch.glob("*.json")):
            written.append(folder / DETECTIONS_NAME)
            with results_writer(written[-1]) as add:
                for token in tokens:
                    add(token, (self.scratch / f"{token}.json").read_bytes())
        return written
