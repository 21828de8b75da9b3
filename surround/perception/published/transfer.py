"""Moving another stack's tensors into our layers, so that none is left over."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from surround.data.images import MEAN, STD
from surround.errors import InputError
from surround.files import reading

NORM_EPS = 1e-5
NUMPYS = ["numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"]


class _Inert:
    """Stands in for whatever class or function a checkpoint names."""

    def __init__(self, *arguments: Any, **options: Any) -> None: ...
    def __setstate__(self, state: Any) -> None: ...


def read_state(path: Path) -> dict[str, Tensor]:
    """A torch checkpoint's tensors. No code runs, and nothing that it names is imported."""
    with reading(path, "checkpoint", RuntimeError, EOFError, KeyError):
        is_zip = zipfile.is_zipfile(path)
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else NUMPYS
        try:
            with torch.serialization.safe_globals(
                [(OrderedDict if name.endswith("Dict") else _Inert, name) for name in names]
            ):
                content = torch.load(path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, TypeError):
            raise ValueError(
                "it is not one of torch's, or needs pickled code. Save its state_dict alone"
            ) from None
        state = content.get("state_dict", content) if isinstance(content, dict) else None
        if not (isinstance(state, dict) and all(isinstance(x, Tensor) for x in state.values())):
            raise ValueError("it holds no state_dict of tensors")
    return {
        str(name).removeprefix("module.").removeprefix("model."): x for name, x in state.items()
    }


class Transfer:
    """Their bird's-eye maps are [y, x] and ours [x, y], so kernels on those are `turned`."""

    def __init__(self, theirs: dict[str, Tensor], model: nn.Module) -> None:
        self.theirs, self.ours = dict(theirs), model.state_dict()
        self.unfilled = {name for name in self.ours if not name.endswith("num_batches_tracked")}

    def take(self, name: str) -> Tensor:
        if name not in self.theirs:
            raise InputError(f"it has no tensor {name}")
        return self.theirs.pop(name).double()

    def put(self, name: str, values: Tensor) -> None:
        if values.shape != self.ours[name].shape:
            raise InputError(
                f"{name} would be {list(values.shape)}, not {list(self.ours[name].shape)}"
            )
        self.ours[name].copy_(values)
        self.unfilled.remove(name)

    def layer(self, ours: str, *theirs: str, turned: bool = False) -> None:
        """A convolution or a linear layer. Several of theirs are stacked along their outputs."""
        weight = torch.cat([self.take(f"{name}.weight") for name in theirs])
        self.put(f"{ours}.weight", weight.mT if turned else weight)
        if f"{ours}.bias" in self.ours:
            self.put(f"{ours}.bias", torch.cat([self.take(f"{name}.bias") for name in theirs]))

    def norm(
        self, ours: str, *theirs: str, eps: float = NORM_EPS, bias: Tensor | float = 0
    ) -> None:
        """`bias` is what their layer before it adds, and ours does not."""
        for key, more in dict(
            weight=0, bias=0, running_mean=-bias, running_var=eps - NORM_EPS
        ).items():
            self.put(f"{ours}.{key}", torch.cat([self.take(f"{n}.{key}") for n in theirs]) + more)
        self._uncount(theirs)

    def norm_as_line(self, theirs: str) -> tuple[Tensor, Tensor]:
        """The gain and the offset that it applies when it predicts."""
        gain = (
            self.take(f"{theirs}.weight") / (self.take(f"{theirs}.running_var") + NORM_EPS).sqrt()
        )
        self._uncount([theirs])
        return gain, self.take(f"{theirs}.bias") - gain * self.take(f"{theirs}.running_mean")

    def block(self, ours: str, conv: str, norm: str, turned: bool = False) -> None:
        """Our `conv_block`."""
        bias = self.take(f"{conv}.bias") if f"{conv}.bias" in self.theirs else 0
        self.layer(f"{ours}.0", conv, turned=turned)
        self.norm(f"{ours}.1", norm, bias=bias)

    def residual(self, ours: str, theirs: str, turned: bool = False) -> None:
        for n, place in ((1, 0), (2, 3)):
            self.layer(f"{ours}.body.{place}", f"{theirs}.conv{n}", turned=turned)
            self.norm(f"{ours}.body.{place + 1}", f"{theirs}.bn{n}")
        if f"{ours}.shortcut.weight" in self.ours:
            self.layer(f"{ours}.shortcut", f"{theirs}.downsample", turned=turned)
        elif f"{ours}.shortcut.0.weight" in self.ours:
            self.block(
                f"{ours}.shortcut", f"{theirs}.downsample.0", f"{theirs}.downsample.1", turned
            )

    def resnet(self, theirs: str) -> None:
        """Both stacks read RGB and then convert "to RGB", so their weights expect BGR."""
        for name in [name for name in self.ours if name.startswith("backbone.body.")]:
            source = name.replace("backbone.body", theirs)
            if name not in self.unfilled:
                self.theirs.pop(source, None)
            elif name == "backbone.body.conv1.weight":
                self.put(name, self.take(source).flip(1))
            else:
                self.put(name, self.take(source))
        self.put("backbone.mean", torch.tensor(MEAN[::-1]))
        self.put("backbone.std", torch.tensor(STD[::-1]))

    def finish(self) -> None:
        if self.theirs:
            raise InputError(
                f"{len(self.theirs)} tensors, such as {min(self.theirs)}, have no place"
            )
        assert not self.unfilled, self.unfilled

    def _uncount(self, norms: Iterable[str]) -> None:
        for name in norms:
            self.theirs.pop(f"{name}.num_batches_tracked", None)
