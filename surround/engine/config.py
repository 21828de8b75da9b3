"""Finding and loading mmdet3d-style config files."""

import copy
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
from mmengine.config import Config

from surround.errors import InputError, suggest
from surround.report import flatten

Options = dict[str, Any]

KINDS = {
    "Perceiver": "a perception model",
    "Generator": "an image generator",
    "Agent": "a question-answering agent",
}


def shipped_configs() -> dict[str, Path]:
    package = find_spec("surround_configs")
    assert package and package.origin
    return {path.stem: path for path in sorted(Path(package.origin).parent.glob("[!_]*.py"))}


def find_config(name: str | Path) -> Path:
    """`name` if it is a file, or else the shipped config of that name."""
    path, shipped = Path(name), shipped_configs()
    if path.is_file():
        return path
    if path.stem in shipped and path.parent in (Path(), Path("configs")):
        return shipped[path.stem]
    raise InputError(f"{name}: no such file or shipped config. {suggest(path.stem, shipped)}")


def load_config(name: str | Path, overrides: Mapping[str, Any] | None = None) -> Options:
    """A config as plain data, with dotted `overrides` applied, less names that start with _."""
    path = find_config(name)
    try:
        options = Config.fromfile(path).to_dict()
    except Exception as error:  # a config is a program, and can raise anything
        raise InputError(f"{path}: {type(error).__name__}: {error}") from None
    options = {k: v for k, v in options.items() if not k.startswith("_")}
    return with_overrides(options, overrides or {})


def kind_of(options: Options) -> str:
    """Which of `KINDS` a config, or one stored with weights, describes."""
    name = str(model.get("type")) if isinstance(model := options.get("model"), dict) else ""
    return name if name in KINDS else "Perceiver"


def require_kind(options: Options, kind: str) -> None:
    if (found := kind_of(options)) != kind:
        raise InputError(f"this is {KINDS[found]}, not {KINDS[kind]}")


def with_overrides(options: Options, overrides: Mapping[str, Any]) -> Options:
    """A copy in which each dotted key is set. A dict is merged into the one that is there."""
    options = copy.deepcopy(options)
    for key, value in flatten(overrides):
        *parents, leaf = key.split(".")
        part = options
        for name in parents:
            if part.get(name) is None:
                part[name] = {}
            part = part[name]
            if not isinstance(part, dict):
                raise InputError(f"{key}: {name} is {part!r}, which has no keys; set all of it")
        part[leaf] = value
    return options


def differences(before: Options, after: Options) -> Iterator[tuple[str, Any, Any]]:
    """Each dotted key whose values differ, with both. Tuples equal lists, as when stored."""
    old, new = (dict(flatten(msgspec.json.decode(as_json(each)))) for each in (before, after))
    for key in sorted(old.keys() | new.keys()):
        if old.get(key) != new.get(key):
            yield key, old.get(key), new.get(key)


def as_json(options: Options) -> str:
    return msgspec.json.encode(options).decode()


def config_text(options: Options) -> str:
    """A self-contained config file."""
    return str(Config(options).pretty_text)
