"""Muon: momentum, made orthogonal before each step (Jordan et al., 2024).

torch's own takes only matrices, and works in bfloat16, which is very slow on most CPUs.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
ITERATIONS = 3
ADAM_RMS = 0.2
"""The usual size of an AdamW step. Ours are scaled to it, so one learning rate serves both."""
MIN_SIDE = 8


class Muon(torch.optim.AdamW):
    """For linear and convolution weights. The rest, and very thin ones, are left to AdamW."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        betas: tuple[float, float] = (0.85, 0.95),
        weight_decay: float = 0.1,
    ) -> None:
        super().__init__(params, lr, betas, weight_decay=weight_decay, foreach=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Uses up the gradients of the weights that it orthogonalises."""
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and _is_matrix(weight):
                    self._update(weight, group["lr"], group["betas"][0], group["weight_decay"])
                    weight.grad = None
        super().step()

    def _update(self, weight: Tensor, lr: float, momentum: float, decay: float) -> None:
        assert weight.grad is not None
        if not (state := self.state[weight]):
            state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(weight))
        ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - momentum), momentum)
        ahead = ahead.movedim(1, -1)  # as convolutions lie in memory
        step = orthogonalized(ahead.flatten(1))
        size = lr * ADAM_RMS * max(step.shape) ** 0.5
        weight.mul_(1 - lr * decay).sub_(step.reshape(ahead.shape).movedim(-1, 1), alpha=size)


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(len(weight), weight[0].numel()) >= MIN_SIDE


def orthogonalized(matrix: Tensor) -> Tensor:
    """The matrix with all but its least singular values brought near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    (a, b, c), matrix = NEWTON_SCHULZ, matrix / (matrix.norm() + 1e-12)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
