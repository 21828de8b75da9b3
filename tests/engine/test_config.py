import subprocess
import sys

import pytest

from surround.engine.config import differences, load_config
from surround.engine.parts import PARTS
from surround.engine.settings import Schedule
from surround.perception.runs import Run


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("data_rot=x", "data_rot: unknown config key. Did you mean 'data_root'?"),
        (
            "train_cfg.max_epoch=1",
            "train_cfg.max_epoch: unknown config key. Did you mean 'max_epochs'?",
        ),
        (
            "model.heads.sdf.hiden=8",
            "model.heads.sdf.hiden: unknown config key. Did you mean 'hidden'?",
        ),
        ("model.heads.occ.binary=True", "model.heads.occ: unknown config key"),
        ("optim_wrapper.optimizer.lrr=1", "Did you mean 'lr'?"),
        ("optim_wrapper.optimizer.lr=fast", "optim_wrapper.optimizer"),
        ("optim_wrapper.optimizer.lr=-1", "learning rate"),
        ("augmentation.bev.shear=1", "augmentation.bev.shear: unknown config key"),
        ("model.neck.type=FPNNeck", "no part is named 'FPNNeck'"),
        ("model.neck.channels=0", "model.neck.channels"),
        ("train_dataloader.batch_size=0", "train_dataloader.batch_size"),
        ("image_size=[30,64]", "multiples of the stride"),
        ("grid.x=[0,1,0.3]", "grid: x: 0.0 to 1.0 m is not a whole number"),
        ("model.heads.detection.max_boxes=900", "<= 500"),
        ("augmentation.bev.flip=50", "augmentation.bev.flip"),
        ("data.ego_box=[[1,1,1],[0,0,0]]", "lower corner first"),
        ("seed.value=1", "seed is 0"),
        ("seed", "KEY=VALUE"),
        ("data.train_split=test", "no scene of the split 'test'"),
        ("data_root=nowhere", "nowhere: no such folder"),
    ],
)
def test_a_mistake_names_the_key_and_writes_nothing(config, refused, tmp_path, option, message):
    assert message in refused(
        "train", config, "--work-dir", tmp_path / "run", "--cfg-options", option
    )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("name", "resnet51", "timm has no 'resnet51'"),
        ("out_indices", [8, 9], "out_indices"),
        ("out_indices", [3, 2], "must rise"),
    ],
)
def test_a_mistake_in_a_timm_backbone_is_named(key, value, message):
    with pytest.raises(ValueError, match=message):
        Run.of("surround_r50", {f"model.backbone.{key}": value}).build_model()


def test_a_broken_or_unknown_config_is_named(refused, tmp_path):
    (tmp_path / "mine.py").write_text("model = dict(")
    assert "mine.py: SyntaxError" in refused("train", tmp_path / "mine.py")
    assert "Did you mean 'tiny'" in refused("train", "tinny")


def test_grid_and_image_size_reach_everything_that_depends_on_them():
    model = Run.of("tiny", {"grid.x": (0, 8, 0.2), "image_size": (48, 80)}).build_model()
    assert model.image_size == (48, 80) and model.heads["occupancy"].voxels.shape == (40, 200, 16)
    assert model.heads["detection"].grid.shape == model.temporal.grid.shape == (20, 100, 4)


def test_a_printed_config_can_be_a_base(cli, tmp_path):
    (tmp_path / "base.py").write_text(cli("config", "sogdet_bo_r50"))
    (tmp_path / "mine.py").write_text("_base_ = ['base.py']\n_seed = 7\nseed = _seed\n")
    assert list(differences(load_config("sogdet_bo_r50"), load_config(tmp_path / "mine.py"))) == [
        ("seed", 0, 7)
    ]


def test_a_part_of_ones_own_trains_and_predicts(cli, refused, config, towns, tmp_path, monkeypatch):
    (tmp_path / "my_neck.py").write_text(
        "import surround\nfrom surround.perception.backbone import FpnNeck\n"
        "@surround.PARTS.register_module()\nclass MyNeck(FpnNeck): pass\n"
    )
    text = f"_base_ = [{str(config)!r}]\ncustom_imports = dict(imports=['my_neck'])\n"
    (tmp_path / "config.py").write_text(text := text + "model = dict(neck=dict(type='MyNeck'))\n")
    monkeypatch.syspath_prepend(tmp_path)
    cli("train", tmp_path / "config.py", "--work-dir", tmp_path)
    assert (tmp_path / "config.py").read_text() == text and "my_neck" in (
        tmp_path / "config_used.py"
    ).read_text()

    del sys.modules["my_neck"], PARTS.module_dict["MyNeck"]
    command = "predict", tmp_path / "last.ckpt", towns, "--out", tmp_path / "out", "--no-meshes"
    assert "no part is named 'MyNeck'" in refused(*command) and "my_neck" not in sys.modules
    assert "Wrote 12 frames" in cli(*command, "--import", "my_neck")


def test_the_schedule_warms_up_and_decays():
    factors = [
        Schedule(warmup_iters=4, min_lr_ratio=0).factor(step, 104) for step in (0, 3, 4, 54, 104)
    ]
    assert factors == pytest.approx([0.2, 0.8, 1, 0.5, 0])


def test_help_imports_nothing_heavy():
    code = "import sys, surround.cli as c; c.make_parser(); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
