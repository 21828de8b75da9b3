import pytest
import torch

from surround.data.clips import Draw
from surround.engine.config import kind_of, load_config, shipped_configs
from surround.perception.runs import Run
from surround.perception.samples import BatchMaker
from surround.perception.task import PerceptionTask
from tests.small import RANGES


def take_a_step(run):
    task = PerceptionTask(run.settings)
    batch = BatchMaker(task.dataset, run.settings, list(task.model.heads))([Draw(0)])
    optimizer = torch.optim.SGD(task.parameters(), lr=1e-4)
    losses = task(batch)
    sum(losses.values()).backward()
    optimizer.step()
    assert all(parameter.grad.isfinite().all() for parameter in task.parameters())
    assert next(task.model.backbone.parameters()).grad.abs().sum() > 0
    return task.model, set(losses)


@pytest.mark.parametrize(
    "name", [n for n in shipped_configs() if kind_of(load_config(n)) == "Perceiver"]
)
def test_every_config_takes_a_step_at_full_width(name, towns):
    take_a_step(Run.of(name, {"data_root": str(towns), "grid": RANGES, "image_size": (32, 64)}))


@pytest.mark.parametrize(
    ("head", "term"), [("detection", "heatmap"), ("occupancy", "lovasz"), ("sdf", "eikonal")]
)
def test_each_head_can_be_switched_off(config, head, term):
    _, terms = take_a_step(Run.of(config, {f"model.heads.{head}": None}))
    assert {"heatmap", "lovasz", "eikonal"} - terms == {term}


def test_all_heads_at_full_size_train_and_stream_on_real_frames(real_sample):
    from surround.perception.predictor import Predictor

    run = Run.of("surround_r50", {"data_root": str(real_sample), "data.labels": "scan"})
    model, _ = take_a_step(run)
    scenes = []
    for prediction in Predictor(model).stream(run.settings.open("val")):
        assert prediction.semantics.shape == (200, 200, 16) and prediction.depth.shape == (
            6,
            16,
            44,
        )
        assert abs(prediction.sdf([5, 0, 1])) < 100 and len(prediction.boxes) <= 500
        scenes.append(prediction.frame.scene)
    assert scenes == ["scene-0103"] * 4
