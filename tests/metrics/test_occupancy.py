import json
import shutil
import tracemalloc

import numpy as np
import pytest
import torch

from surround.classes import FREE
from surround.data.nuscenes import NuScenes
from surround.geometry import OCC3D_GRID, VoxelGrid
from surround.metrics.occupancy import OccupancyScorer
from surround.metrics.rayiou import RayIouScorer, ray_fan
from surround_ops.ray_cast.reference import first_hits_reference
from tests.small import GRID, labelled

CAR = 4
LIDAR = np.array([[0.9858, 0, 1.8402]])


def test_scores_equal_the_official_ones(real_scoring, cli, tmp_path):
    printed = cli(
        "eval",
        "occ",
        real_scoring / "predictions",
        "--data",
        real_scoring,
        "--json",
        tmp_path / "s.json",
    )
    ours = json.loads((tmp_path / "s.json").read_text())
    official = json.loads((real_scoring / "expected.json").read_text())
    for key, value in official["occ"].items():
        assert ours[key] == pytest.approx(value, abs=0.01 if key.startswith("ray") else 1e-6), key
    assert "with the camera mask" in printed and "SUBSET: 6 of 81" in printed


def test_case_11_free_space_and_masks():
    scorer = OccupancyScorer()
    truth = labelled([[[CAR, CAR, FREE, FREE]]], np.array([1, 1, 0, 1], np.uint8))
    scorer.update(np.array([[[CAR, CAR, CAR, FREE]]]), truth)
    scores = scorer.compute()
    assert (scores["miou"], scores["miou_unmasked"]) == (100, pytest.approx(200 / 3))
    assert scores["iou_per_class"]["bus"] is None


def test_distance_bands_and_geometric_iou():
    truth, predicted = np.full((2, 40, 1, 1), FREE)
    truth[[5, 15, 35]], predicted[[5, 15, 25]] = CAR, [[[CAR]], [[3]], [[CAR]]]
    scorer = OccupancyScorer()
    scorer.update(predicted, labelled(truth))
    bands = [(band["miou"], band["iou"]) for band in scorer.compute()["by_distance"].values()]
    assert bands == [(100, 100), (0, 100), (0, 0), (0, 0)] and scorer.compute()["iou"] == 50


def test_case_15_memory_stays_level():
    rng = np.random.default_rng(0)
    truth, predicted = np.where(rng.random((2, *OCC3D_GRID.shape)) < 0.02, CAR, FREE).astype(
        np.uint8
    )
    labels, scorer, peaks = labelled(truth, grid=OCC3D_GRID), OccupancyScorer(), []
    scorer.update(predicted, labels)
    for frames in (100, 2000):
        tracemalloc.start()
        for _ in range(frames):
            scorer.update(predicted.copy(), labels)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]
    both, either = (truth == CAR) & (predicted == CAR), (truth == CAR) | (predicted == CAR)
    assert scorer.compute()["miou"] == pytest.approx(100 * both.sum() / either.sum())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_rayiou_forgives_thickness_but_not_distance(device):
    def tube(radius, thickness):
        distance = np.linalg.norm(OCC3D_GRID.centers()[..., :2] - LIDAR[0, :2], axis=-1)
        return np.where((distance > radius) & (distance < radius + thickness), 15, FREE)

    def scores(semantics):
        scorer = RayIouScorer(device)
        scorer.update(semantics, labelled(tube(12, 1), grid=OCC3D_GRID), LIDAR)
        return [scorer.compute()[f"rayiou_{t}m"] for t in (1, 2, 4)]

    assert scores(tube(12, 9)) == [100, 100, 100]
    assert scores(tube(9, 1)) == [0, 0, pytest.approx(100, abs=0.5)]


def test_at_most_eight_origins_within_39_m_are_used():
    track = LIDAR * (0, 0, 1) + np.arange(-50, 50, 2)[:, None] * (1, 0, 0)
    origins = ray_fan(track, OCC3D_GRID)[0].numpy()
    assert len(origins) == 8 * 14040
    assert OCC3D_GRID.to_metres(origins[[0, -1]])[:, 0] == pytest.approx([-38, 38])


@pytest.fixture
def perfect(towns, tmp_path):
    """The truth as predictions, under each of the three names in turn."""
    val, folder = NuScenes(towns, split="val"), tmp_path / "predictions"
    folder.mkdir()
    for i, token in enumerate(val.tokens):
        np.savez(
            folder / token, **{("arr_0", "pred", "semantics")[i % 3]: val.occupancy(i).semantics}
        )
    return folder


@pytest.fixture
def evaluate(cli, towns, perfect, tmp_path):
    def run(*options):
        printed = cli(
            "eval", "occ", perfect, "--data", towns, "--json", tmp_path / "s.json", *options
        )
        return json.loads((tmp_path / "s.json").read_text()), printed

    return run


def test_case_14_subsets_are_labelled(perfect, evaluate):
    scores, printed = evaluate("--trained-with-mask", "no")
    assert (scores["miou"], scores["rayiou"], scores["frames"], scores["subset"]) == (
        100,
        100,
        6,
        False,
    )
    assert "Trained with the mask: no" in printed
    min(perfect.iterdir()).unlink()
    scores, printed = evaluate()
    assert scores["subset"] and "SUBSET: 5 of 6" in printed and "not stated" in printed


def test_missing_labels_and_training_frames_are_stated(perfect, own_towns, cli):
    shutil.rmtree(own_towns / "gts/town-0-val-0001")
    assert "SUBSET: 3 of 6 frames of 'val'." in cli("eval", "occ", perfect, "--data", own_towns)
    shutil.copy(min(perfect.iterdir()), perfect / "town-0-train-0000-0000.npz")
    assert "INCLUDING TRAINING FRAMES" in cli("eval", "occ", perfect, "--data", own_towns)
    assert "3 of 6 frames of 'val'." in cli(
        "eval", "occ", perfect, "--data", own_towns, "--split", "val"
    )


def test_rayiou_equals_counting_ray_by_ray():
    rng, grid = np.random.default_rng(0), VoxelGrid((-6, -5, -2), (1.5, 1.25, 1), (8, 8, 5))
    truth, predicted = rng.choice([2, 4, 11, FREE], (2, *grid.shape), p=[0.05, 0.05, 0.05, 0.85])
    origin, scorer, casts = np.array([[0.31, 0.17, 0.43]]), RayIouScorer(), []
    scorer.update(predicted, labelled(truth, grid=grid), origin)
    for semantics in (truth, predicted):
        hits = first_hits_reference(torch.tensor(semantics < FREE), *ray_fan(origin, grid))
        casts += [semantics.take(hits.voxel), hits.leaves.numpy()]
    true, true_depth, said, said_depth = (values[casts[0] != FREE] for values in casts)
    for threshold in (1, 2, 4):
        right = (true == said) & (np.abs(true_depth - said_depth) < threshold)
        both = np.array([(right & (true == c)).sum() for c in (2, 4, 11)])
        total = np.array([(true == c).sum() + (said == c).sum() for c in (2, 4, 11)])
        assert scorer.compute()[f"rayiou_{threshold}m"] == pytest.approx(
            100 * np.mean(both / (total - both))
        )
    assert 0 < scorer.compute()["rayiou_1m"] < scorer.compute()["rayiou_4m"]


def test_predicting_nothing_scores_zero(perfect, evaluate):
    for path in perfect.iterdir():
        np.savez(path, np.full(GRID.shape, FREE))
    scores, _ = evaluate()
    assert [scores[key] for key in ("miou", "miou_unmasked", "iou", "rayiou")] == [0] * 4


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (dict(pred=np.zeros((2, 2, 2), np.uint8)), "shape (2, 2, 2)"),
        (dict(pred=np.zeros(GRID.shape, np.float32)), "float32"),
        (dict(pred=np.zeros(GRID.shape, bool)), "bool"),
        (dict(pred=np.full(GRID.shape, 255, np.uint8)), "holds 255"),
        (dict(pred=np.full(GRID.shape, -1)), "holds -1"),
        (dict(logits=np.zeros(3)), "only logits"),
    ],
)
def test_bad_predictions_are_refused_by_name(perfect, towns, refused, arrays, cause):
    path = max(perfect.iterdir())
    np.savez(path, **arrays)
    message = refused("eval", "occ", perfect, "--data", towns)
    assert str(path) in message and cause in message


def test_an_unknown_token_is_refused_by_name(perfect, towns, refused):
    shutil.copy(max(perfect.iterdir()), perfect / "stranger.npz")
    assert "'stranger' is not a sample token" in refused("eval", "occ", perfect, "--data", towns)
