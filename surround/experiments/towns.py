"""Towns that are labelled on a config's own grid."""

from pathlib import Path
from typing import NamedTuple

import torch

from surround.data.nuscenes import NuScenes
from surround.errors import InputError
from surround.geometry import Rig
from surround.perception.settings import Settings
from surround.synthetic.dataset import Towns


class TownsFor(NamedTuple):
    train: int
    val: int
    frames: int
    image_size: tuple[int, int]
    seed: int
    box_reach: float | None = None
    rig: str = "like_nuscenes"

    def unseen(self) -> "TownsFor":
        """As many as are held out, from the next seed."""
        return self._replace(train=0, seed=self.seed + 1)

    def provide(self, settings: Settings) -> None:
        """Generate them at the config's `data_root`, unless an earlier call did."""
        grid, root = settings.grid.build(), Path(settings.data_root)
        if not root.exists():
            rig, reach = getattr(Rig, self.rig)(*self.image_size), self.box_reach or grid.reach
            towns = Towns(self.train + self.val, self.frames, self.seed, self.val, rig, grid, reach)
            towns.write(root, torch.get_num_threads())
        dataset = NuScenes(root)
        frame, labels, held_out = dataset[0], dataset.occupancy(0), dataset.in_split("val")
        found = len(dataset), held_out.sum(), (frame.cameras[0].height, frame.cameras[0].width)
        wanted = (self.train + self.val) * self.frames, self.val * self.frames, self.image_size
        is_ours = found == wanted and frame.scene.startswith(f"town-{self.seed}-")
        if not (is_ours and labels and labels.grid == grid):
            raise InputError(
                f"{root} holds other data, or labels on another grid: choose another --out"
            )
