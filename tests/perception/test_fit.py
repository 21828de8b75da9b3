import json

import numpy as np
import pytest

from surround.data.nuscenes import NuScenes
from surround.geometry import Boxes
from surround.perception.fit import TARGETS, WithheldReturns, _matched
from tests.small import RANGES


def test_withheld_returns_never_reach_training(towns):
    dataset = WithheldReturns(towns).subset([3])
    whole, withheld = dataset.whole_scan(0)
    assert len(whole) == len(NuScenes(towns).scan(3)) and withheld.mean() == pytest.approx(
        0.1, abs=0.02
    )
    assert not set(map(tuple, whole.points[withheld])) & set(map(tuple, dataset.scan(0).points))


def test_boxes_match_one_to_one_by_class_within_a_metre():
    truth = Boxes.upright(np.array([[0], [0.5], [10], [20]]) * (1, 0, 0), 1, 0, 7)
    found = Boxes.upright(np.array([[0.2], [10], [21.1]]) * (1, 0, 0), 1, 0, [7, 4, 7])
    assert _matched(truth, found).sum() == 1


def test_an_untrained_model_fails_the_fit(towns, cli, tmp_path, capsys):
    grid = [f"grid.{axis}={list(values)}" for axis, values in RANGES.items()]
    with pytest.raises(SystemExit, match="1"):
        cli(
            "fit",
            towns,
            "--out",
            tmp_path,
            "--cfg-options",
            "train_cfg.max_iters=1",
            "image_size=32,64",
            *grid,
        )
    assert "MISSED" in capsys.readouterr().out
    assert set(json.loads((tmp_path / "fit.json").read_text())) >= set(TARGETS)
    assert len(list(tmp_path.glob("*.jpg"))) == len(list(tmp_path.glob("*.glb"))) == 2
