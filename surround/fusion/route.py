"""What the drive itself proves: there is road under the car's route, and nothing on it."""

import numpy as np
from scipy.spatial import KDTree

from surround.classes import ROAD
from surround.fusion.tiles import CELLS, LABEL, TOTAL, WEIGHT, Tiles

BEHIND, AHEAD, HALF_WIDTH, HEIGHT = 1.0, 3.5, 1.0, 1.6
"""The car, in metres from the ego frame's origin."""
BLIND = 3.0
"""Ground this near to the route that no frame saw is taken to be level with it."""
TOLERANCE = 0.2
"""How far the road may be from the plane of the car's wheels."""


class Route:
    """From the car's [T, 4, 4] poses."""

    def __init__(self, poses: np.ndarray) -> None:
        ends = poses[0] @ (-BEHIND, 0, 0, 1), poses[-1] @ (AHEAD, 0, 0, 1)
        stops = np.concatenate([[ends[0][:3]], poses[:, :3, 3], [ends[1][:3]]])
        ups = np.pad(poses[:, :3, 2], ((1, 1), (0, 0)), "edge")
        along = np.append(0, np.linalg.norm(np.diff(stops, axis=0), axis=1).cumsum())
        marks = np.linspace(0, along[-1], int(along[-1] / 0.25) + 2)
        columns = [np.interp(marks, along, column) for column in np.hstack([stops, ups]).T]
        self.points, self.ups = np.split(np.column_stack(columns), 2, axis=1)
        self.tree = KDTree(self.points)

    def pave(self, sheet: Tiles) -> None:
        """Hold a distance field near the wheels' plane, so that its surface has no hole there."""
        for key in self._keys(sheet):
            tile, points = sheet.tile(key)
            height, aside = self._measure(points)
            is_level = np.abs(height) < HEIGHT + sheet.step
            is_blind = is_level & (aside < BLIND + sheet.step) & (tile[..., WEIGHT] == 0)
            is_driven = is_level & (aside < HALF_WIDTH + 1.5 * sheet.step)
            values = np.where(is_blind, height, tile[..., TOTAL] / tile[..., WEIGHT].clip(1e-30))
            values[is_driven] = values.clip(height - TOLERANCE, height + TOLERANCE)[is_driven]
            is_set = is_blind | is_driven
            tile[is_set, TOTAL], tile[is_set, WEIGHT] = values[is_set], 1
            tile[is_blind | (is_level & (aside < HALF_WIDTH + sheet.step / 2)), LABEL] = ROAD

    def clear(self, solids: Tiles) -> None:
        for key in self._keys(solids) & solids.tiles.keys():
            tile, points = solids.tile(key)
            height, aside = self._measure(points)
            is_driven = (np.abs(height) < HEIGHT) & (aside < HALF_WIDTH)
            tile[is_driven, TOTAL] = np.abs(tile[is_driven, TOTAL])

    def _keys(self, tiles: Tiles) -> set[tuple[int, ...]]:
        side, reach = CELLS * tiles.step, np.array([BLIND, BLIND, HEIGHT]) + 2 * tiles.step
        steps = [np.linspace(-r, r, int(2 * r / side) + 2) for r in reach]
        offsets = np.stack(np.meshgrid(*steps), -1).reshape(-1, 3)
        keys = np.floor((self.points[:, None] + offsets) / side).astype(int).reshape(-1, 3)
        return set(map(tuple, np.unique(keys, axis=0).tolist()))

    def _measure(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far each point is above the route, and how far beside it."""
        apart, nearest = self.tree.query(points)
        height = np.vecdot(points - self.points[nearest], self.ups[nearest]) + 1e-6
        return height, np.sqrt((apart**2 - height**2).clip(min=0))
