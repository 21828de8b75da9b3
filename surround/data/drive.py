"""One scene's frames in a world frame in which they fit together."""

from functools import cached_property

import numpy as np

from surround.data.nuscenes import NuScenes
from surround.geometry import Pose
from surround.geometry.heights import has_heights, recover_heights


class Drive:
    """Poses that are all at one height, as nuScenes' are, get the heights that they lack."""

    def __init__(self, dataset: NuScenes) -> None:
        self.dataset, self.times_us = dataset, dataset.timestamps_us
        self._recorded = [dataset.world_from_key(i) for i in range(len(dataset))]

    def __len__(self) -> int:
        return len(self.dataset)

    @cached_property
    def poses(self) -> list[Pose]:
        """World-from-key, for each frame."""
        return list(map(self.raised, self._recorded, self.times_us))

    def raised(self, recorded: Pose, time_us: int) -> Pose:
        """A pose of the ego from the tables, at its true height."""
        rise = np.interp(time_us - self.times_us[0], self.times_us - self.times_us[0], self.rises)
        return Pose.from_parts(recorded.linear, np.add(recorded.translation, (0, 0, rise)))

    @cached_property
    def rises(self) -> np.ndarray:
        """Metres added to each frame's recorded height."""
        if has_heights(self._recorded):
            return np.zeros(len(self))
        return recover_heights(self._recorded, map(self._ground, range(len(self))))

    def _ground(self, i: int) -> np.ndarray:
        scan = self.dataset.scan(i)
        return scan.points[scan.on_ground()] if scan else np.zeros((0, 3))
