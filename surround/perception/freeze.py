"""A copy of a model that only predicts, and does so faster."""

import copy
import itertools

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from surround.perception.backbone import TimmBackbone
from surround.perception.model import Perceiver
from surround_ops.winograd import transform_weight, winograd_conv

CONVOLUTIONS: dict[type, type] = {nn.Conv1d: nn.BatchNorm1d, nn.Conv2d: nn.BatchNorm2d}
WINOGRAD_CHANNELS = 64
"""With fewer, changing the basis takes longer than it saves."""


def frozen(model: Perceiver, half: torch.dtype | None) -> Perceiver:
    """With its norms folded, and its convolutions made ready for autocast to `half`, if given."""
    model = copy.deepcopy(model).eval()
    for chain in _chains(model):
        for (first, conv), (second, norm) in itertools.pairwise(list(chain.named_children())):
            if type(norm) is CONVOLUTIONS.get(type(conv)) and norm.track_running_stats:
                chain.register_module(first, fuse_conv_bn_eval(conv, norm))  # type: ignore[arg-type, type-var]
                chain.register_module(second, nn.Identity())
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if half and type(child) in CONVOLUTIONS:
                child.to(half)
            elif isinstance(child, nn.Conv2d) and Winograd.suits(child):
                parent.register_module(name, Winograd(child))
    return model.requires_grad_(False)


class Winograd(nn.Module):
    """Stands in for a wide 3x3 convolution on the CPU."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight = transform_weight(conv.weight)
        self.bias = torch.zeros(conv.out_channels) if conv.bias is None else conv.bias.detach()

    @staticmethod
    def suits(conv: nn.Conv2d) -> bool:
        is_plain = type(conv) is nn.Conv2d and (conv.groups, conv.padding_mode) == (1, "zeros")
        has_unit_steps = conv.stride == conv.padding == conv.dilation == (1, 1)
        is_dense = conv.kernel_size == (3, 3) and has_unit_steps
        is_wide = min(conv.in_channels, conv.out_channels) >= WINOGRAD_CHANNELS
        return conv.weight.is_cpu and is_plain and is_dense and is_wide

    def forward(self, features: Tensor) -> Tensor:
        return winograd_conv(features, self.weight, self.bias)


def _chains(model: nn.Module) -> list[nn.Module]:
    """The modules in which a norm reads the convolution before it, and nothing else does."""
    chains = [module for module in model.modules() if type(module) is nn.Sequential]
    backbones = (module for module in model.modules() if isinstance(module, TimmBackbone))
    return chains + [chain for backbone in backbones for chain in backbone.chains()]
