"""Which kernels run a tensor: an op's `triton_kernels` on a CUDA device, and else its `cpu`."""

import importlib
from typing import Any

import torch
from torch import Tensor


def launch(op: str, kernel: str, tensor: Tensor, *arguments: Any) -> Any:
    """Call `kernel(tensor, *arguments)` of the package `op`, on the device that holds `tensor`."""
    module = importlib.import_module(f"{op}.{kernels_for(tensor)}")
    with torch.cuda.device_of(tensor):
        return getattr(module, kernel)(tensor, *arguments)


def kernels_for(tensor: Tensor) -> str:
    return "triton_kernels" if tensor.is_cuda else "cpu"
