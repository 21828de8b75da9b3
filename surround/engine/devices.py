"""What to compute on, and in which half precision."""

import os

import torch


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def half_type() -> torch.dtype:
    """bfloat16, except on a GPU that would have to emulate it."""
    lacks_bf16 = torch.cuda.is_available() and not torch.cuda.is_bf16_supported(False)
    return torch.float16 if lacks_bf16 else torch.bfloat16


def fastest_type(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it, and else float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float32
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


def choose_algorithms(deterministic: bool) -> None:
    """Let cuDNN time its kernels, unless this or earlier code asks for repeatable results."""
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = not torch.are_deterministic_algorithms_enabled()
