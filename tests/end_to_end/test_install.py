import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXTRAS = "diffusers onnx onnxruntime open3d peft"
"""Not transformers, which torchmetrics imports wherever it is installed."""
SCRIPT = f"""
import sys
sys.modules.update(dict.fromkeys({EXTRAS.split()}))
import surround.cli, surround_configs, surround_ops
print(surround.__file__, surround_configs.__file__, surround_ops.__file__, sep="\\n")
surround.cli.main(["train", sys.argv[1], "--work-dir", "run"])
surround.cli.main(["test", sys.argv[1], "run/model.safetensors", "--work-dir", "run"])
"""


def test_case_1_the_wheel_trains_and_tests_without_a_compiler_or_extras(config, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("surround", "ops", "configs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--no-compile"
    environment = {"PATH": "", "HOME": str(tmp_path), "OMP_NUM_THREADS": "1"}
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", site, source]
    subprocess.run(install, check=True, env=environment)
    assert "Tag: py3-none-any" in next(site.glob("*.dist-info/WHEEL")).read_text()
    data = [path for kind in ("html", "js", "json") for path in ROOT.glob(f"surround/**/*.{kind}")]
    assert data and all((site / path.relative_to(ROOT)).is_file() for path in data)

    environment |= {"PYTHONPATH": str(site), "WANDB_MODE": "disabled"}
    command = [sys.executable, "-c", SCRIPT, config]
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert all(Path(line).is_relative_to(site) for line in printed.splitlines()[:3])
    assert '"miou"' in (tmp_path / "run/metrics.json").read_text()
