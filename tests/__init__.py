"""Without a GPU, Triton's kernels run in its interpreter. It reads this switch on import."""

import os

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
