import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from surround.cli import main
from surround.data.nuscenes import NuScenes
from surround.engine.config import config_text, load_config
from surround.geometry import Rig
from surround.perception.runs import Run
from surround.synthetic.dataset import Towns
from surround.vqa.rules import write_questions
from tests.small import FINE_GRID, GRID, SMALL, SMOLVLM

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.register_profile("fuzz", deadline=None, database=None, max_examples=2000)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Keep caches and wandb out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        for variable in ("XDG_CACHE_HOME", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR"):
            patch.setenv(variable, str(tmp_path_factory.mktemp("home")))
        patch.setenv("WANDB_MODE", "disabled")
        yield


def _shared(name):
    if not (SHARED / name).is_dir():
        pytest.skip(f"the licensed sample data is not at {SHARED / name}")
    return SHARED / name


@pytest.fixture(scope="session")
def real_sample():
    return _shared("nuscenes-sample")


@pytest.fixture(scope="session")
def real_drive():
    return _shared("nuscenes-drive")


@pytest.fixture(scope="session")
def real_scoring():
    return _shared("nuscenes-scoring")


@pytest.fixture(scope="session")
def towns(isolated, tmp_path_factory):
    """Two training and two validation scenes of three frames. Read only."""
    root = tmp_path_factory.mktemp("towns") / "data"
    Towns(4, 3, val_scenes=2, rig=Rig.like_nuscenes(99, 176), grid=GRID, box_reach=30).write(root)
    return root


@pytest.fixture
def own_towns(towns, tmp_path):
    """A copy to damage."""
    return shutil.copytree(towns, tmp_path / "my données, copied")


@pytest.fixture(scope="session")
def config(towns, tmp_path_factory):
    """A config file for a very small model with every head."""
    path = tmp_path_factory.mktemp("config") / "small.py"
    own = {"data_root": str(towns), "queries": dict(count=128, spacing=1.6)}
    own["model.heads.forecast"] = dict(channels=8, hidden=16)
    path.write_text(config_text(Run.of("tiny_forecast", SMALL | own).options))
    return path


@pytest.fixture(scope="session")
def weights(config, tmp_path_factory):
    """That model after a short training run."""
    folder = tmp_path_factory.mktemp("run")
    Run.of(config, {"train_cfg.max_iters": 60}, folder).train()
    return folder / "model.safetensors"


@pytest.fixture
def cli(capsys):
    """Runs a command that must succeed, and gives what it printed."""

    def run(*arguments):
        main([str(argument) for argument in arguments])
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def refused(cli, capsys):
    """Runs a command that must end with one message, and gives that message."""

    def run(*arguments, status=2):
        with pytest.raises(SystemExit) as stop:
            cli(*arguments)
        before, _, message = capsys.readouterr().err.partition("surround: error: ")
        assert stop.value.code == status
        assert message.count("\n") == 1 and "Traceback" not in before
        return message

    return run


@pytest.fixture(scope="session")
def predictions(weights, towns, tmp_path_factory):
    """What `surround predict` writes for the validation scenes. Read only."""
    out = tmp_path_factory.mktemp("predictions")
    main(["predict", str(weights), str(towns), "--split", "val", "--out", str(out)])
    return out


@pytest.fixture(scope="session")
def long_drive(isolated, tmp_path_factory):
    """Twelve frames of one town in 0.4 m voxels, with a sweep between each two. Read only."""
    root = tmp_path_factory.mktemp("drive") / "data"
    Towns(1, 12, seed=5, rig=Rig.like_nuscenes(72, 128), grid=FINE_GRID, sweeps=1).write(root)
    return root


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="session")
def drivelm():
    return _shared("drivelm") / "QA_dataset_nus"


@pytest.fixture(scope="session")
def questions(long_drive, tmp_path_factory):
    """Rule-made graphs of four frames, with two key objects each. Read only."""
    path = tmp_path_factory.mktemp("questions") / "train.json"
    write_questions(NuScenes(long_drive), path, objects=2)
    return path


@pytest.fixture(scope="session")
def agent_config(questions, tmp_path_factory):
    """For SmolVLM's tokenizer, and a model of its kind with two narrow layers of random weights."""
    transformers = pytest.importorskip("transformers")
    try:
        processor = transformers.AutoProcessor.from_pretrained(SMOLVLM)
        config = transformers.AutoConfig.from_pretrained(SMOLVLM)
    except OSError:
        pytest.skip(f"{SMOLVLM} cannot be downloaded")
    sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4)
    config.vision_config.update(sizes)
    config.text_config.update(
        sizes | dict(num_key_value_heads=2, head_dim=8, initializer_range=0.3)
    )
    folder = tmp_path_factory.mktemp("agent")
    transformers.set_seed(0)
    transformers.Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    own = {
        "data_root": str(questions.parent),
        "model": dict(pretrained=str(folder), image_size=64, max_new_tokens=5, dtype="float32"),
        "model.cameras": ["CAM_FRONT", "CAM_BACK"],
        "model.layers": None,
        "train_cfg": dict(max_iters=4, log_interval=1),
        "train_dataloader.batch_size": 2,
    }
    (path := folder / "agent.py").write_text(config_text(load_config("towns_drivelm", own)))
    return path
