"""A distance field on a fine lattice, evaluated only near its surface."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

SLAB_POINTS = 2**22

Sampler = Callable[[np.ndarray], np.ndarray]
"""Gives the distances [P] at [P, 3] lattice indices, in steps of the lattice."""


def slabs(
    sample: Sampler, shape: np.ndarray, stride: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The lattice in slabs that share their end planes, each after the index of its corner.

    Every `stride`-th point is evaluated, a power of two. The step is then halved again and again.
    Values are exact at both ends of each edge that the surface crosses.
    """
    length = max(SLAB_POINTS // int(shape[1] * shape[2] * stride), 2) * stride
    for first in range(0, shape[0] - 1, length):
        corner = np.array([first, 0, 0])
        size = np.minimum(shape - corner, (length + 1, *shape[1:]))
        values = np.zeros(-(-(size - 1) // stride) + 1, np.float32)
        is_guess, step = np.ones(values.shape, bool), stride
        wanted = is_guess
        while True:
            flat = np.flatnonzero(wanted)
            indices = corner + step * np.stack(np.unravel_index(flat, values.shape), 1)
            values.put(flat, sample(np.minimum(indices, shape - 1)))
            is_guess.put(flat, False)
            if step > 1:
                values, is_guess = _halved(values, is_guess)
                wanted, step = _unsure(values, step // 2), step // 2
            elif not (wanted := is_guess & _beside_surface(values)).any():
                break
        yield corner, values[: size[0], : size[1], : size[2]]


def _halved(values: np.ndarray, is_guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    for axis in (2, 1, 0):
        shape = [2 * n - 1 if i == axis else n for i, n in enumerate(values.shape)]
        finer = np.empty(shape, np.float32)
        old, new = values.swapaxes(0, axis), finer.swapaxes(0, axis)
        new[::2], new[1::2], values = old, (old[1:] + old[:-1]) / 2, finer
    guesses = np.ones(values.shape, bool)
    guesses[::2, ::2, ::2] = is_guess
    return values, guesses


def _unsure(values: np.ndarray, step: int) -> np.ndarray:
    """The new points at which a true distance could have the other sign than its interpolation.

    That goes for the finer points around them too.
    """
    is_unsure = np.zeros(values.shape, bool)
    for shift in list(itertools.product((0, 1), repeat=3))[1:]:
        part = tuple(slice(start, None, 2) for start in shift)
        is_unsure[part] = np.abs(values[part]) < step * sum(shift) ** 0.5 + step - 1
    return is_unsure


def _beside_surface(values: np.ndarray) -> np.ndarray:
    is_outside, is_beside = values > 0, np.zeros(values.shape, bool)
    for axis in range(3):
        sides, marks = is_outside.swapaxes(0, axis), is_beside.swapaxes(0, axis)
        is_crossed = sides[1:] != sides[:-1]
        marks[1:] |= is_crossed
        marks[:-1] |= is_crossed
    return is_beside
