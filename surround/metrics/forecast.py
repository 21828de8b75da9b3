"""ImplicitO's scores of future occupancy and flow, as Waymo's benchmark defines them."""

import numpy as np
from scipy import ndimage

from surround.data.futures import Futures
from surround.metrics.tally import Tally
from surround.report import Scores

LEVELS, CALIBRATION_BINS = 4000, 10
"""Chances are rounded to steps of 1 / LEVELS, and counted."""
CHANCES = np.arange(LEVELS + 1) / LEVELS
NEAR, BESIDE = 5.0, 1.0
"""Metres from any vehicle, and from one that stands still."""
FLOWING = 0.25
"""Metres of true flow, below which a query's flow is not scored."""
GROUPS = ("all", "moving", "near", "grounded")
MOVING_WINDOW_S = (1.0, 3.0)


class ForecastScorer(Tally):
    """Pools all frames' queries at each time ahead. The means are over those times."""

    def update(
        self, queries: np.ndarray, occupancy: np.ndarray, flow: np.ndarray, futures: Futures
    ) -> None:
        """`queries` [T, X, Y, 3] are a lattice from time 0, one step of flow apart."""
        shape, flat = queries.shape[:3], queries.reshape(-1, 3)
        truth, around = futures.at(flat), futures.at(flat, BESIDE)
        true, true_flow = truth.occupancy.reshape(shape), truth.flow.reshape(*shape, 2)
        if np.isnan(true[1:]).all():
            return
        is_moving = truth.is_moving.reshape(shape)
        is_beside_still = ((around.occupancy == 1) & ~around.is_moving).reshape(shape)
        spacing = queries[0, 1, 1, :2] - queries[0, 0, 0, :2]
        counts = np.zeros((len(true) - 1, len(GROUPS), 2, LEVELS + 1), np.int64)
        errors = np.zeros((len(true) - 1, 2), np.int64)
        for t in range(1, len(true)):
            chance, is_true, is_known = occupancy[t], true[t] == 1, np.isfinite(true[t])
            came_from = np.indices(shape[1:]) + np.moveaxis(flow[t] / spacing, -1, 0)
            earlier = ndimage.map_coordinates(
                np.nan_to_num(true[t - 1]), came_from, order=1, mode="grid-constant"
            )
            groups = (
                (chance, is_known),
                (chance, is_known & (is_moving[t] | ~is_beside_still[t])),
                (chance, is_known & _near(is_true | (chance > 0.5), spacing)),
                (chance * earlier, is_known),
            )
            for count, (said, where) in zip(counts[t - 1], groups, strict=True):
                bins = np.rint(said[where] * LEVELS).astype(int) + (LEVELS + 1) * is_true[where]
                count.flat = np.bincount(bins, minlength=count.size)
            flows = np.hypot(*np.moveaxis(true_flow[t], -1, 0)) > FLOWING
            micrometres = 1e6 * np.hypot(*(flow[t] - true_flow[t])[flows].T).sum(dtype=float)
            errors[t - 1] = round(micrometres), flows.sum()
        self.add(counts=counts, errors=errors, times_ms=np.rint(1e3 * queries[1:, 0, 0, 2]))

    def compute(self) -> Scores:
        """Shares from 0 to 1, and `epe` in metres. A time with nothing to score gives None."""
        times_s = self.sums["times_ms"] / self.frames / 1e3
        rows = list(map(_scores, self.sums["counts"], self.sums["errors"]))
        first, last = MOVING_WINDOW_S
        window = [row for t, row in zip(times_s, rows, strict=True) if first <= t <= last]
        return {
            **{key: _mean(rows, key) for key in rows[0]},
            "map_moving_1_to_3s": _mean(window, "map_moving"),
            "by_horizon": {f"{t:g}s": row for t, row in zip(times_s, rows, strict=True)},
            "frames": self.frames,
        }


def _near(is_vehicle: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    if not is_vehicle.any():
        return is_vehicle
    return ndimage.distance_transform_edt(~is_vehicle, spacing) <= NEAR


def _scores(counts: np.ndarray, errors: np.ndarray) -> dict[str, float | None]:
    every, moving, near, grounded = counts
    return {
        "map": average_precision(every),
        "soft_iou": soft_iou(every),
        "ece": calibration_error(every),
        "epe": float(errors[0] / errors[1] / 1e6) if errors[1] else None,
        "grounded_map": average_precision(grounded),
        "grounded_soft_iou": soft_iou(grounded),
        "map_moving": average_precision(moving),
        "ece_near": calibration_error(near),
    }


def average_precision(counts: np.ndarray) -> float | None:
    """Of [2, LEVELS + 1] counts of free and of occupied queries, by predicted chance."""
    free, occupied = counts[:, ::-1]
    precision = occupied.cumsum() / np.maximum((free + occupied).cumsum(), 1)
    return float(precision @ occupied / occupied.sum()) if occupied.any() else None


def soft_iou(counts: np.ndarray) -> float | None:
    free, occupied = counts
    return float(occupied @ CHANCES / (occupied.sum() + free @ CHANCES)) if occupied.any() else None


def calibration_error(counts: np.ndarray) -> float | None:
    bins = (CHANCES * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    excess = np.bincount(bins, counts.sum(axis=0) * CHANCES - counts[1])
    return float(np.abs(excess).sum() / counts.sum()) if counts.any() else None


def _mean(rows: list[dict[str, float | None]], key: str) -> float | None:
    known = [value for row in rows if (value := row[key]) is not None]
    return float(np.mean(known)) if known else None
