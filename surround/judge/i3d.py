"""I3D (Carreira and Zisserman, 2017), whose logits FVD compares.

Its tensors have the names of the usual PyTorch port's. TorchScript files of it are not taken,
since loading one runs its code.
"""

import pickle
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from surround.files import reading

ONE, THREE = (1, 1, 1), (3, 3, 3)

MIXED = {
    "3b": (64, 96, 128, 16, 32, 32), "3c": (128, 128, 192, 32, 96, 64),
    "4b": (192, 96, 208, 16, 48, 64), "4c": (160, 112, 224, 24, 64, 64),
    "4d": (128, 128, 256, 24, 64, 64), "4e": (112, 144, 288, 32, 64, 64),
    "4f": (256, 160, 320, 32, 128, 128),
    "5b": (256, 160, 320, 32, 128, 128), "5c": (384, 192, 384, 48, 128, 128),
}  # fmt: skip
"""GoogLeNet's widths."""
POOLED_BEFORE = {"3b": ((1, 3, 3), (1, 2, 2)), "4b": (THREE, (2, 2, 2)), "5b": ((2, 2, 2),) * 2}


class I3d(nn.Module):
    num_features = 400

    def __init__(self) -> None:
        super().__init__()
        self.Conv3d_1a_7x7 = _Unit(3, 64, 7, stride=2)
        self.Conv3d_2b_1x1, self.Conv3d_2c_3x3 = _Unit(64, 64, 1), _Unit(64, 192, 3)
        channels = 192
        for name, widths in MIXED.items():
            self.add_module(f"Mixed_{name}", _Mixed(channels, *widths))
            channels = widths[0] + widths[2] + widths[4] + widths[5]
        self.logits = nn.ModuleDict({"conv3d": nn.Conv3d(channels, self.num_features, 1)})

    @classmethod
    def load(cls, path: Path) -> "I3d":
        model, errors = cls(), (RuntimeError, TypeError, pickle.UnpicklingError, EOFError)
        with reading(path, "state dict of I3D, such as i3d_pretrained_400.pt", *errors):
            model.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
        return model

    def forward(self, clips: Tensor) -> Tensor:
        """[N, T, 3, H, W] bytes, with T at least 9. Each whole image is scaled to 224x224."""
        images = functional.interpolate(clips.flatten(0, 1) / 127.5 - 1, 224, mode="bilinear")
        x = self.Conv3d_1a_7x7(images.unflatten(0, clips.shape[:2]).transpose(1, 2))
        x = self.Conv3d_2c_3x3(self.Conv3d_2b_1x1(_pool(x, (1, 3, 3), (1, 2, 2))))
        for name in MIXED:
            x = _pool(x, *POOLED_BEFORE[name]) if name in POOLED_BEFORE else x
            x = self.get_submodule(f"Mixed_{name}")(x)
        return self.logits["conv3d"](functional.avg_pool3d(x, (2, 7, 7), 1)).mean((2, 3, 4))


class _Unit(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__()
        self.conv3d = nn.Conv3d(inputs, outputs, kernel, stride, bias=False)
        self.bn = nn.BatchNorm3d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn(self.conv3d(_padded(x, self.conv3d.kernel_size, self.conv3d.stride))).relu()


class _Mixed(nn.Module):
    def __init__(self, inputs: int, *widths: int) -> None:
        super().__init__()
        self.b0, self.b3b = _Unit(inputs, widths[0], 1), _Unit(inputs, widths[5], 1)
        self.b1a, self.b1b = _Unit(inputs, widths[1], 1), _Unit(widths[1], widths[2], 3)
        self.b2a, self.b2b = _Unit(inputs, widths[3], 1), _Unit(widths[3], widths[4], 3)

    def forward(self, x: Tensor) -> Tensor:
        deep = self.b1b(self.b1a(x)), self.b2b(self.b2a(x))
        return torch.cat([self.b0(x), *deep, self.b3b(_pool(x, THREE, ONE))], 1)


def _pool(x: Tensor, kernel: tuple[int, ...], stride: tuple[int, ...]) -> Tensor:
    return functional.max_pool3d(_padded(x, kernel, stride), kernel, stride)


def _padded(x: Tensor, kernel: tuple[int, ...], stride: tuple[int, ...]) -> Tensor:
    """As TensorFlow's "SAME" pads: any odd one goes after."""
    axes = zip(x.shape[2:], kernel, stride, strict=True)
    extras = [max(k - (size % s or s), 0) for size, k, s in axes]
    return functional.pad(
        x, [n for extra in extras[::-1] for n in (extra // 2, extra - extra // 2)]
    )
