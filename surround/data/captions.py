"""What a dataset says of its frames in words."""

from functools import cached_property

import msgspec

from surround.data.nuscenes import NuScenes
from surround.data.tables import Scene, Tables
from surround.files import read_json


class Caption(msgspec.Struct):
    sample_token: str = ""
    light: str = ""
    others: str = ""


class Captions:
    """From `caption.json`. Without that, a scene's description stands for its light."""

    def __init__(self, dataset: NuScenes) -> None:
        self.dataset = dataset

    def __getitem__(self, i: int) -> Caption:
        folder = self.dataset.label_folder(i)
        return self._rows.get(folder.name) or Caption(
            light=self._scenes.get(folder.parent.name, "")
        )

    @cached_property
    def _rows(self) -> dict[str, Caption]:
        path = self.dataset.tables / "caption.json"
        rows = read_json(path, list[Caption], "table of captions") if path.exists() else []
        return {row.sample_token: row for row in rows}

    @cached_property
    def _scenes(self) -> dict[str, str]:
        tables = self.dataset.tables
        return (
            {s.name: s.description for s in Tables(tables).read(Scene)} if tables.is_dir() else {}
        )
