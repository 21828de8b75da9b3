"""Each command on a long drive, against a short one. A speed-up of 1 is no worse than linear."""

import contextlib
import io
import re
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from surround.bench.drives import QUICK_RANGES
from surround.bench.timing import Bench, Row, milliseconds
from surround.engine.config import config_text, load_config

USUAL_FRAMES, WARM_UP = 40, 9
WEIGHTS = f"../{WARM_UP}/run/model.safetensors"
"""The same for both drives, so that they find as much in a frame."""
COMMANDS = {
    "synth": "data --scenes 1 --frames {frames} --image-size 36 64 --grid ../tiny.py --workers 0",
    "check": "data --config ../tiny.py --out check",
    "train": "../tiny.py --work-dir run",
    "test": f"../tiny.py {WEIGHTS} --work-dir test",
    "predict": f"{WEIGHTS} data --out out",
    "eval occ": "out --data data",
    "eval det": "out/detections.json --data data",
    "forecast": f"{WEIGHTS} data --frame {{last}} --out forecast.png",
    "labels": "data --out made --grid ../tiny.py --workers 0",
    "audit": "data --steps 5",
    "mesh": "made --data data --out street.glb",
    "layout": "data --out layouts --source labels --image-size 32 64 --workers 0",
    "view": "data --source labels --out street.html",
    "generate": "../generator/model.safetensors layouts --data data --steps 1 --out generated",
    "eval generated": f"{WEIGHTS} generated --data data --source labels",
    "questions": "data --objects 1 --out questions.json",
    "ask": "../agent.py questions.json --nodes 0 --out answers.json",
    "eval vqa": "answers.json --questions questions.json --nodes 0",
}
CONFIGS: dict[str, tuple[str, dict]] = {
    "tiny": ("tiny_forecast", {
        "grid": QUICK_RANGES, "image_size": (32, 64), "sandwich": dict(points=256, voxels=256),
        "data": dict(train_split="all", val_split="all"), "queries.count": 128,
        "train_cfg": dict(max_epochs=1, val_interval=0),
    }),
    "generator": ("tiny_diffusion", {
        "image_size": (32, 64), "train_cfg": dict(max_iters=1, val_interval=0),
    }),
    "agent": ("drivelm", {"model": dict(image_size=64, max_new_tokens=1, cameras=["CAM_FRONT"])}),
}  # fmt: skip


def rows(bench: Bench) -> Iterator[Row]:
    """Models and images are tiny, so that whatever grows with the drive stands out."""
    short = 1 if bench.quick else USUAL_FRAMES
    with tempfile.TemporaryDirectory() as scratch:
        for name, (base, own) in CONFIGS.items():
            options = load_config(base, own | {"data_root": "data", "wandb.mode": "disabled"})
            Path(scratch, f"{name}.py").write_text(config_text(options), encoding="utf-8")
        run = partial(_measured, bench, Path(scratch))
        for name, arguments in list(COMMANDS.items())[: 2 if bench.quick else None]:
            if name == "generate":
                run("train ../generator.py --work-dir ../generator", WARM_UP)
            _, (short_ms, short_mb), (long_ms, long_mb) = (
                run(f"{name} {arguments}", frames) for frames in (WARM_UP, short, 10 * short)
            )
            baseline = f"ten times {short} frames, which add {short_mb:.0f} MB"
            label = f"surround {name}, {10 * short} frames"
            yield Row(label, "cpu", long_ms, baseline, 10 * short_ms, long_mb)


def _measured(bench: Bench, scratch: Path, command: str, frames: int) -> tuple[float, float]:
    """Milliseconds, and the most megabytes that it adds to this process."""
    (folder := scratch / str(frames)).mkdir(exist_ok=True)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before, words = _peak_mb(), command.format(frames=frames, last=frames - 1).split()
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        return milliseconds(partial(bench.command, words)), _peak_mb() - before


def _peak_mb() -> float:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024 / 1e6
