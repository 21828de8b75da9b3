import runpy
import sys
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from surround.classes import FREE, PALETTE
from surround.geometry import VoxelGrid
from surround.render.plans import Plan, birds_eye, sdf_slices
from surround.sources import Snapshot
from tests.small import labelled

SCRIPTS = Path(__file__).resolve().parents[2] / "visualize"
SCENE = "--scene", "town-0-val-0000"


def test_case_6_plans_of_an_off_centre_grid_have_ahead_up_and_left_left():
    grid = VoxelGrid.from_ranges((-14.4, 36.8, 0.4), (-12.8, 12.8, 0.4), (-1, 3, 0.4))
    distances = np.linalg.norm(grid.centers() - (20.2, 5.0, 1), axis=-1) - 1
    snapshot = Snapshot(
        grid, labelled(np.where(distances < 0, 7, FREE), grid=grid), None, distances
    )
    for draw in (birds_eye, sdf_slices):
        red, _, blue = np.moveaxis(np.asarray(draw(snapshot, Plan(grid, 256)), int)[:512], -1, 0)
        assert np.argwhere(red > blue + 20).mean(axis=0) == pytest.approx((166, 78), abs=1.5)


def test_pictures_videos_and_pages(cli, refused, towns, predictions, tmp_path):
    both = "view", towns, "--predictions", predictions
    cli(*both, "--frame", "town-0-val-0001-0002", "--out", tmp_path / "both.png")
    cli("view", towns, "--show", "bev", "--out", tmp_path / "truth.png")
    truth = np.asarray(Image.open(tmp_path / "truth.png"), float)
    assert Image.open(tmp_path / "both.png").width > 2 * 1200
    assert (np.abs(truth - 0.8 * np.array(PALETTE[11])).max(axis=2) < 8).mean() > 0.1, "road"

    cli("view", towns, *SCENE, "--show", "cameras", "--out", tmp_path / "drive.mp4")
    with av.open(tmp_path / "drive.mp4") as video:
        assert [frame.time for frame in video.decode(video=0)] == [0, 0.5, 1]
    cli(*both, *SCENE, "--out", tmp_path / "drive.html")
    page = (tmp_path / "drive.html").read_text()
    assert "<option>prediction</option><option>truth" in "".join(page.split())
    assert page.count("data:image/jpeg") == 3

    assert "--overwrite" in refused("view", towns, "--out", tmp_path / "truth.png")
    assert "--scene" in refused(*both, "--out", tmp_path / "two.mp4")
    assert "0 to 11" in refused("view", towns, "--frame", "12", "--out", tmp_path / "x.png")
    assert "SDF head" in refused("view", towns, "--show", "sdf", "--out", tmp_path / "x.png")


def test_a_window_is_refused_without_a_display(refused, towns, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert "needs a display" in refused("view", towns, *SCENE, "--window")


@pytest.mark.parametrize("name", ["birds_eye", "cameras", "scene", "sdf_slices"])
def test_the_scripts_draw(name, towns, predictions, tmp_path, monkeypatch):
    arguments = [towns, "--predictions", predictions, "--out", tmp_path / "out.png"]
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(SCRIPTS / f"{name}.py"), run_name="__main__")
    assert np.asarray(Image.open(tmp_path / "out.png")).std() > 10
