"""Scoring a results file, against the nuScenes devkit. Both start with their tables open."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

from surround.bench.timing import Bench, Row, milliseconds, race
from surround.data.nuscenes import NuScenes
from surround.metrics.saved_boxes import score_detections
from surround.report import Scores
from surround.synthetic.detections import VERSION, write_detection_case

BOXES = 300

log = logging.getLogger(__name__)


def rows(bench: Bench) -> Iterator[Row]:
    frames = 10 if bench.quick else 1000
    name = f"mAP and NDS, {frames} frames of {BOXES} boxes"
    with tempfile.TemporaryDirectory() as scratch:
        root, results = Path(scratch, "data"), Path(scratch, "results.json")
        write_detection_case(root, results, frames, BOXES, seed=0)
        dataset = NuScenes(root)

        def ours() -> Scores:
            return score_detections(results, dataset)

        if find_spec("nuscenes") is None:
            log.warning("nuscenes-devkit is not installed, so detection scoring has no baseline")
            ours()
            yield Row(name, "cpu", milliseconds(ours))
        else:
            yield race(
                name, ours, "nuscenes-devkit", devkit_scorer(root, VERSION, results), repeats=1
            )


def devkit_scorer(root: Path, version: str, results: Path) -> Callable[[], Scores]:
    """A function that gives the devkit's scores of `results` on the mini_val split."""
    from nuscenes import NuScenes as Devkit
    from nuscenes.eval.common.config import config_factory
    from nuscenes.eval.detection.evaluate import DetectionEval

    tables, rules = Devkit(version, str(root), verbose=False), config_factory("detection_cvpr_2019")

    def score() -> Scores:
        with tempfile.TemporaryDirectory() as scratch:
            evaluation = DetectionEval(
                tables, rules, str(results), "mini_val", scratch, verbose=False
            )
            return evaluation.evaluate()[0].serialize()

    return score
