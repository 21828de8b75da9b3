"""Which of a dataset's scenes a split holds."""

from pathlib import Path

from surround.files import read_json

Splits = dict[str, list[str]]


def splits_of_tables(folder: Path) -> Splits:
    """The official splits, and those of the dataset's own `splits.json`, which may replace them."""
    splits = _read(Path(__file__).with_name("splits.json"))
    if folder.name.endswith("mini"):  # two mini_train scenes are in the full val split
        splits |= {"train": splits["mini_train"], "val": splits["mini_val"]}
    if (folder / "splits.json").exists():
        splits |= _read(folder / "splits.json")
    return splits


def _read(path: Path) -> Splits:
    return read_json(path, Splits, "list of splits")
