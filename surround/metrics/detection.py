"""nuScenes' mAP, error terms and NDS, equal to the devkit's `detection_cvpr_2019`.

A box can only match within its own frame, so matching happens as frames arrive. What is kept is
a row of numbers for each predicted box, which the precision-recall curves need.
"""

from typing import Self

import numba
import numpy as np

from surround.classes import BICYCLE_RACK, DETECTION_CLASSES, DETECTION_LABELS, OCCUPANCY_CLASSES
from surround.geometry import Boxes
from surround.report import Scores

THRESHOLDS = (0.5, 1.0, 2.0, 4.0)
ERROR_THRESHOLD = THRESHOLDS.index(2.0)
ERRORS = ("trans_err", "scale_err", "orient_err", "vel_err", "attr_err")
NOT_SCORED = {
    "traffic_cone": ("orient_err", "vel_err", "attr_err"),
    "barrier": ("vel_err", "attr_err"),
}
MIN_PRECISION = 0.1
RECALLS = np.linspace(0, 1, 101)
FIRST_RECALL = 11
"""The first of `RECALLS` above 0.1."""

RANGES = np.zeros(256)
RANGES[list(DETECTION_LABELS)] = (50, 50, 50, 50, 50, 40, 40, 40, 30, 30)
BARRIER, BICYCLE, MOTORCYCLE = map(OCCUPANCY_CLASSES.index, ("barrier", "bicycle", "motorcycle"))


class DetectionScorer:
    def __init__(self) -> None:
        self._true_counts = np.zeros(len(RANGES), np.int64)
        self._frames: dict[int, tuple[np.ndarray, ...]] = {}

    @property
    def frames(self) -> int:
        return len(self._frames)

    def update(self, position: int, predicted: Boxes, truth: Boxes, ego: np.ndarray) -> None:
        """Boxes and the `ego`'s place are in the world frame; `truth` includes bicycle racks.

        `position` is the frame's place in the results file. Of equal scores, the later box wins.
        """
        is_rack = truth.label == BICYCLE_RACK
        racks = truth[is_rack] if is_rack.any() else None
        found, real = _counted(predicted, racks, ego), _counted(truth, racks, ego)
        best_first = np.argsort(predicted.score[found], kind="stable")[::-1]
        partner = _match(
            predicted.center, predicted.label, found, best_first, truth.center, truth.label, real
        )
        paired = partner[:, ERROR_THRESHOLD] >= 0
        errors = _errors(predicted[found[paired]], truth[partner[paired, ERROR_THRESHOLD]])
        self._true_counts += np.bincount(truth.label[real], minlength=len(RANGES))
        labels = predicted.label[found].astype(np.uint8)
        self._frames[position] = labels, predicted.score[found], partner >= 0, errors

    def merge(self, other: Self) -> None:
        self._true_counts += other._true_counts
        self._frames |= other._frames

    def compute(self) -> Scores:
        """The keys of the devkit's `metrics_summary.json`."""
        frames = (self._frames[position] for position in sorted(self._frames))
        labels, scores, matched, errors = map(np.concatenate, zip(*frames, strict=True))
        error_row = np.cumsum(matched[:, ERROR_THRESHOLD]) - 1
        aps, class_errors = {}, {}
        for name, label in zip(DETECTION_CLASSES, DETECTION_LABELS, strict=True):
            rows = np.flatnonzero(labels == label)
            rows = rows[np.argsort(scores[rows], kind="stable")[::-1]]
            hits, count = matched[rows].T, self._true_counts[label]
            aps[name] = {
                str(t): _average_precision(h, count) for t, h in zip(THRESHOLDS, hits, strict=True)
            }
            hit = hits[ERROR_THRESHOLD]
            means = _mean_errors(hit, count, scores[rows], errors[error_row[rows[hit]]])
            class_errors[name] = dict(zip(ERRORS, means, strict=True)) | dict.fromkeys(
                NOT_SCORED.get(name, ())
            )
        mean_dist_aps = {
            name: float(np.mean(list(values.values()))) for name, values in aps.items()
        }
        mean_ap = float(np.mean(list(mean_dist_aps.values())))
        tp_errors = {
            term: float(np.nanmean(np.array([e[term] for e in class_errors.values()], float)))
            for term in ERRORS
        }
        return {
            "mean_ap": mean_ap,
            "nd_score": (5 * mean_ap + sum(max(1 - error, 0) for error in tp_errors.values())) / 10,
            "tp_errors": tp_errors,
            "mean_dist_aps": mean_dist_aps,
            "label_aps": aps,
            "label_tp_errors": class_errors,
        }


def _counted(boxes: Boxes, racks: Boxes | None, ego: np.ndarray) -> np.ndarray:
    """The rows of boxes that are within their class's range, sensed, and not parked in a rack."""
    x, y = (boxes.center[:, :2] - ego[:2]).T
    counts = (np.sqrt(x * x + y * y) < RANGES[boxes.label]) & boxes.is_sensed
    is_cycle = counts & ((boxes.label == BICYCLE) | (boxes.label == MOTORCYCLE))
    if racks is not None and is_cycle.any():
        counts[is_cycle] &= ~racks.contains(boxes.center[is_cycle]).any(axis=0)
    return np.flatnonzero(counts)


@numba.njit(cache=True, nogil=True)
def _match(
    centers: np.ndarray,
    labels: np.ndarray,
    found: np.ndarray,
    best_first: np.ndarray,
    true_centers: np.ndarray,
    true_labels: np.ndarray,
    real: np.ndarray,
) -> np.ndarray:
    """[found, thresholds]: the nearest true box of its class that each one could still take."""
    partner = np.full((len(found), len(THRESHOLDS)), -1)
    taken = np.zeros((len(true_centers), len(THRESHOLDS)), np.bool_)
    nearest = np.empty(len(THRESHOLDS))
    for i in best_first:
        box = found[i]
        nearest[:] = THRESHOLDS
        for other in real:
            if true_labels[other] == labels[box]:
                x = centers[box, 0] - true_centers[other, 0]
                y = centers[box, 1] - true_centers[other, 1]
                distance = np.sqrt(x * x + y * y)
                for t in range(len(THRESHOLDS)):
                    if distance < nearest[t] and not taken[other, t]:
                        nearest[t], partner[i, t] = distance, other
        for t in range(len(THRESHOLDS)):
            if partner[i, t] >= 0:
                taken[partner[i, t], t] = True
    return partner


def _errors(found: Boxes, true: Boxes) -> np.ndarray:
    """[N, 5] in the order of `ERRORS`; NaN where the truth has no velocity or attribute."""
    overlap = np.minimum(found.size, true.size).prod(axis=1)
    period = np.where(true.label == BARRIER, np.pi, 2 * np.pi)
    columns = (
        np.hypot(*(found.center - true.center).T[:2]),
        1 - overlap / (found.size.prod(axis=1) + true.size.prod(axis=1) - overlap),
        np.abs((true.yaw - found.yaw + period / 2) % period - period / 2),
        np.hypot(*(found.velocity - true.velocity).T[:2]),
        np.where(true.attribute < 0, np.nan, found.attribute != true.attribute),
    )
    return np.array(columns).T


def _average_precision(hits: np.ndarray, true_count: int) -> float:
    if not hits.any():
        return 0.0
    found = np.cumsum(hits)
    precision = np.interp(RECALLS, found / true_count, found / np.arange(1, len(hits) + 1), right=0)
    return float(
        np.maximum(precision[FIRST_RECALL:] - MIN_PRECISION, 0).mean() / (1 - MIN_PRECISION)
    )


def _mean_errors(
    hits: np.ndarray, true_count: int, scores: np.ndarray, errors: np.ndarray
) -> list[float | None]:
    """Each error's running mean over the matches, averaged over the recalls that were reached."""
    if not hits.any():
        return [1.0] * len(ERRORS)
    confidence = np.interp(RECALLS, np.cumsum(hits) / true_count, scores, right=0)
    confidence = np.trim_zeros(confidence, "b")[FIRST_RECALL:]
    known = np.cumsum(~np.isnan(errors), axis=0)
    running = np.nancumsum(errors, axis=0) / np.maximum(known, 1)
    return [
        float(np.interp(confidence, scores[hits][::-1], column[::-1]).mean())
        if count and len(confidence)
        else 1.0
        for column, count in zip(running.T, known[-1], strict=True)
    ]
