"""Rigid bodies in motion."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from surround.errors import InputError
from surround.geometry.pose import rotation_from_quaternion


@dataclass(frozen=True, eq=False)
class Tracks:
    """N bodies at T rising `times_us`: `position` [T, N, 3] and `quaternion` [T, N, 4] (wxyz).

    Between two times, each body moves along a straight line and turns the short way round.
    """

    times_us: np.ndarray
    position: np.ndarray
    quaternion: np.ndarray

    def __post_init__(self) -> None:
        shape = len(self.times_us), *self.position.shape[1:2]
        if (self.position.shape, self.quaternion.shape) != ((*shape, 3), (*shape, 4)):
            raise InputError("tracks need a position and a quaternion for each time and body")
        if len(self.times_us) < 2 or (np.diff(self.times_us) <= 0).any():
            raise InputError("tracks need at least two times, in rising order")

    def __len__(self) -> int:
        return self.position.shape[1]

    def __getitem__(self, selection: np.ndarray | slice) -> Tracks:
        return Tracks(self.times_us, self.position[:, selection], self.quaternion[:, selection])

    def at(self, time_us: int) -> np.ndarray:
        """[N, 4, 4] world-from-body matrices."""
        step, share = self._between(time_us)
        before, after = self.quaternion[step : step + 2]
        after = after * np.where(np.vecdot(before, after) < 0, -1, 1)[:, None]
        matrices = np.tile(np.eye(4), (len(self), 1, 1))
        matrices[:, :3, :3] = rotation_from_quaternion((1 - share) * before + share * after)
        matrices[:, :3, 3] = (1 - share) * self.position[step] + share * self.position[step + 1]
        return matrices

    def velocity(self, time_us: int) -> np.ndarray:
        """[N, 3] m/s on the world's axes."""
        step, _ = self._between(time_us)
        seconds = (self.times_us[step + 1] - self.times_us[step]) / 1e6
        return (self.position[step + 1] - self.position[step]) / seconds

    def _between(self, time_us: int) -> tuple[int, float]:
        times = self.times_us
        if not times[0] <= time_us <= times[-1]:
            raise InputError(f"the tracks run from {times[0]} to {times[-1]} us, not to {time_us}")
        step = min(int(np.searchsorted(times, time_us, "right")), len(times) - 1) - 1
        return step, (time_us - times[step]) / (times[step + 1] - times[step])
