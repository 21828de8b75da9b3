import io

import numpy as np
import pytest
from PIL import Image

from surround.render.page import Chart, Figure, Section, write_page
from surround.report import Table

NASTY = '"><script>document.title="run"</script>'


@pytest.fixture
def page(tmp_path):
    section = Section(
        NASTY,
        tables=[Table(NASTY, [NASTY], [[NASTY], [0.126]], [NASTY])],
        figures=[[Figure(NASTY, Image.new("RGB", (40, 4), (255, 0, 0)))]],
        charts=[Chart(NASTY, [1, 2, 4], [3.0, 1.0, 2.0]), Chart("flat", [1], [0.0])],
        legend={NASTY: (0, 255, 0)},
    )
    write_page(tmp_path / "page.html", "Title", NASTY, [section])
    return tmp_path / "page.html"


def test_text_stays_text(page):
    html = page.read_text()
    assert "<script" not in html and "&lt;script&gt;" in html and "<td>0.13</td>" in html
    assert 'points="25.0,0.0 50.0,100.0 100.0,50.0"' in html and "nan" not in html


def test_chromium_shows_the_picture_the_legend_and_the_curve(page, browse):
    pixels = np.asarray(Image.open(io.BytesIO(browse(page).screenshot())).convert("RGB"), int)
    for color, least in (((255, 0, 0), 20_000), ((0, 255, 0), 50), ((47, 125, 225), 50)):
        assert (np.abs(pixels - color).max(axis=2) < 12).sum() > least
