"""What lets Numba's kernels work beside torch."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numba
import numpy as np
import torch
from torch import Tensor


@contextmanager
def torch_threads() -> Iterator[None]:
    """Makes parallel loops use as many threads as torch does."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    try:
        yield
    finally:
        torch.set_num_threads(threads)  # the two can share an OpenMP runtime, which Numba resizes


def as_array(tensor: Tensor) -> np.ndarray:
    """For Numba, which has no half precision: such a tensor is copied, and any other is shared."""
    is_half = tensor.dtype in (torch.float16, torch.bfloat16)
    return (tensor.float() if is_half else tensor).detach().numpy()


def in_threads(work: Callable[[int, slice], None], count: int, parts: int = 16) -> None:
    """Call `work(part, its share of range(count))`, for a kernel that releases the GIL."""
    shares = [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(work, range(parts), shares))
