"""One HTML file of tables, pictures and curves, which needs no network."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image
from scipy.ndimage import uniform_filter1d

from surround.files import atomic_path
from surround.render.pictures import data_url
from surround.render.viewer import Viewer
from surround.report import Table


@dataclass(frozen=True)
class Figure:
    caption: str
    image: Image.Image

    @property
    def source(self) -> str:
        return data_url(self.image)


@dataclass(frozen=True)
class Chart:
    """A curve over steps, drawn faintly under its running mean."""

    title: str
    steps: Sequence[int]
    values: Sequence[float]

    def points(self, smooth: bool = False) -> str:
        """For an SVG polyline in a box of 100 by 100."""
        values = np.array(self.values, float)
        line = uniform_filter1d(values, len(values) // 10 + 1, mode="reflect") if smooth else values
        x = 100 * np.array(self.steps) / max(self.steps[-1], 1)
        y = 100 * (values.max() - line) / (np.ptp(values) or 1)
        return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))


@dataclass(frozen=True)
class Card:
    number: int
    question: str
    answer: str
    truth: str


@dataclass(frozen=True)
class Diagram:
    """Cards under headings, and `edges` from one card's number to another's."""

    columns: Mapping[str, Sequence[Card]]
    edges: Sequence[tuple[int, int]]

    def curves(self) -> Iterator[str]:
        """SVG paths, where a card's cell is 1 by 1. One within a column runs down its left."""
        cells = {
            card.number: (x, y + 0.5)
            for x, cards in enumerate(self.columns.values())
            for y, card in enumerate(cards)
        }
        for (x0, y0), (x1, y1) in ((cells[a], cells[b]) for a, b in self.edges):
            start, bend = (x0 + 0.1, x0) if x0 == x1 else (x0 + 0.9, x0 + 1)
            yield f"M{start},{y0} C{bend},{y0} {x1},{y1} {x1 + 0.1},{y1}"


@dataclass(frozen=True)
class Section:
    """`figures` are given row by row. `legend` names the colours in them."""

    heading: str
    tables: Sequence[Table] = ()
    figures: Sequence[Sequence[Figure]] = ()
    charts: Sequence[Chart] = ()
    viewer: Viewer | None = None
    diagram: Diagram | None = None
    legend: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)


def write_page(path: Path, title: str, lead: str, sections: Sequence[Section]) -> None:
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = templates.get_template("page.html").render(title=title, lead=lead, sections=sections)
    with atomic_path(path) as draft:
        draft.write_text(page, encoding="utf-8")
