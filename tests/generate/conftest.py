from unittest.mock import patch

import pytest

from surround.cli import main

SMALL = "image_size=[32,64]", "sampling.steps=2", "model.frames=2", "train_cfg.max_iters=3"


@pytest.fixture(scope="session")
def trials(weights, towns, tmp_path_factory):
    """The folder of `surround trials`, with its four generators barely trained. Read only."""
    out = tmp_path_factory.mktemp("trials")
    with patch("surround.experiments.steering.TUNING_STEPS", 3):
        main(["trials", str(weights), str(towns), "--out", str(out), "--cfg-options", *SMALL])
    return out
