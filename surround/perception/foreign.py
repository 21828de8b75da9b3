"""A backbone from another package that is built on mmengine, such as mmdet or mmpretrain."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from mmengine.registry import MODELS, Registry
from torch import Tensor, nn

from surround.data.images import MEAN, STD
from surround.engine.parts import PARTS, Part
from surround.errors import InputError
from surround.geometry.grid import Triple

FETCHES = re.compile("pretrain(?!_img)|checkpoint|init_cfg|path$|url|weights")
PROBE = 64
"""The side of the image that finds out its channels and strides."""


@PARTS.register_module()
class MMBackbone(nn.Module):
    """Its feature maps, finest first.

    Args:
        body: its config, as in mmdet3d: `dict(type="mmdet.ResNet", depth=50, out_indices=(2, 3))`.
        init_cfg: for its `init_weights`, which only a new training run calls.
        mean, std: of RGB levels from 0 to 255.
    """

    mean: Tensor
    std: Tensor
    body: Any

    def __init__(
        self,
        body: Part,
        init_cfg: Part | None = None,
        mean: Triple = MEAN,
        std: Triple = STD,
    ) -> None:
        super().__init__()
        for name in _types(body):
            _registered(name)
        options = {key: value for key, value in body.items() if key != "type"}
        try:
            self.body, self.init_cfg = _registered(body.get("type"))(**options), init_cfg
            with torch.no_grad():
                self.body.eval()
                stages = self.body(torch.zeros(1, 3, PROBE, PROBE))
        except (TypeError, AssertionError, KeyError) as error:
            raise InputError(f"{body.get('type')} does not take these options: {error}") from None
        self.body.train()
        self.channels = [stage.shape[1] for stage in stages]
        self.strides = [PROBE // stage.shape[2] for stage in stages]
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("std", torch.tensor(std))

    def load_pretrained(self) -> None:
        if self.init_cfg:
            self.body.init_cfg = self.init_cfg
        if hasattr(self.body, "init_weights"):
            self.body.init_weights()

    def forward(self, images: Tensor) -> list[Tensor]:
        return list(self.body(((images - self.mean) / self.std).permute(0, 3, 1, 2)))


def _registered(name: Any) -> type[nn.Module]:
    """Only among what is imported already: `Registry.get` imports what a stored config names."""
    scope, _, own = str(name).rpartition(".")
    for registry in _registries(MODELS):
        if scope in ("", registry.scope) and own in registry.module_dict:
            return registry.module_dict[own]
    raise InputError(
        f"no package has registered '{name}'. Name its module in custom_imports, or with --import"
    )


def _registries(root: Registry) -> Iterator[Registry]:
    yield root
    for child in root.children.values():
        yield from _registries(child)


def _types(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        for key in (key for key, given in value.items() if given and FETCHES.search(str(key))):
            raise InputError(f"{key} could fetch or run a file: give an init_cfg beside body")
        if "_scope_" in value:
            raise InputError("put a scope before the type's name, and not in _scope_")
        yield from [value["type"]] if "type" in value else ()
        value = list(value.values())
    for inner in value if isinstance(value, list | tuple) else ():
        yield from _types(inner)
