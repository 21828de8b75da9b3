"""Tables of results, which the terminal, Markdown and wandb all show from one source."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from surround.files import atomic_path

Scores = dict[str, Any]
"""Nested numbers, as `metrics.json` holds them. They are rounded only for display."""

Cell = str | int | float | None


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    notes: list[str] = field(default_factory=list)
    decimals: int = 2

    def print(self) -> None:
        table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False)
        for i, name in enumerate(self.columns):
            table.add_column(Text(name), justify="right" if i else "left", overflow="fold")
        for row in self.rows:
            table.add_row(*(Text(self.shown(cell)) for cell in row))
        console = Console(width=None if Console().is_terminal else 200)
        console.print(
            Text(self.title, "bold"), table, *(Text(f"{note}\n") for note in self.notes), sep=""
        )

    def markdown(self) -> str:
        header = [_escaped(name) for name in self.columns]
        rows = [[_escaped(self.shown(cell)) for cell in row] for row in self.rows]
        lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
        return "\n\n".join(["\n".join(lines), *map(_escaped, self.notes)]) + "\n"

    def shown(self, cell: Cell) -> str:
        if cell is None or (isinstance(cell, float) and math.isnan(cell)):
            return "-"
        return f"{cell:.{self.decimals}f}" if isinstance(cell, float) else str(cell)


def publish_tables(path: Path, tables: Sequence[Table]) -> None:
    """As Markdown there, and in the terminal."""
    with atomic_path(path) as draft:
        draft.write_text("\n".join(table.markdown() for table in tables), encoding="utf-8")
    for table in tables:
        table.print()


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested values under dotted keys."""
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
