"""Kernels: tensors in, tensors out. Each folder is one op, with its readable reference."""
