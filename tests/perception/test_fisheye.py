import numpy as np
import pytest
import torch

from surround.classes import FREE
from surround.data.nuscenes import NuScenes
from surround.geometry import Rig
from surround.layout.view import read_views
from surround.perception.losses.depth import sighted
from surround.perception.views import Shots
from surround.synthetic.dataset import Towns
from surround.truth import Truth
from tests.small import GRID


@pytest.fixture(scope="module")
def dataset(isolated, tmp_path_factory):
    root = tmp_path_factory.mktemp("fisheye") / "data"
    Towns(2, 2, rig=Rig.four_fisheyes(96, 128), grid=GRID).write(root)
    return NuScenes(root)


def test_depth_targets_lift_back_onto_their_returns(dataset):
    views = Shots.of([dataset[0]], (96, 128)).views()
    points = torch.tensor([[[2.0, 6.0, 0.5], [3.7, -8.0, 1.0]]])  # the last is beside the front
    returns = sighted(views, points, torch.tensor([[0, 1]]), 96, 128)
    origins = views.key_from_cam[returns.patch // (96 * 128), :3, 3]
    lifted = origins + views.rays(96, 128).flatten(0, 1)[returns.patch] * returns.depth[:, None]
    assert returns.label.bincount().tolist() == [1, 2]
    assert (lifted - points[0, returns.label]).norm(dim=1).max() < 0.2


def test_layouts_lie_on_the_true_mesh_and_a_model_trains(cli, dataset, config, weights, tmp_path):
    cli("layout", dataset.root, "--out", tmp_path, "--workers", 0)
    (view,) = read_views(tmp_path / dataset.tokens[0], ["CAM_LEFT"], dataset.world_from_key(0))
    points = view.points()[((view.semantics != FREE) & (view.depth < 30)).ravel()]
    assert np.quantile(Truth(dataset).mesh(0).distance(points), 0.99) < 0.05
    assert view.semantics[-1, 0] == FREE and (points[:, 1] < 1).any()  # blind; past 90 degrees
    own = f"data_root={dataset.root}", f"load_from={weights}", "train_cfg.val_interval=1"
    assert "mIoU" in cli("train", config, "--work-dir", tmp_path / "run", "--cfg-options", *own)
