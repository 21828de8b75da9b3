"""Many conversations in one pass of a language model, with what they share computed once.

A frame's conversations form a tree of tokens. Each token attends to its ancestors alone, at the
position of its depth, so the result is that of reading each conversation on its own.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

START = -1
ATTENTION = "surround_forest"
"""The name under which transformers knows `attend`."""


class Tree:
    """Tokens in the slots where they were added. `pictures` [P, D] stand in for its image tokens.

    Attributes:
        sees: for each slot, a bit for itself and for each of its ancestors.
        states: the model's output at each slot that has been read.
    """

    def __init__(self, pictures: Tensor) -> None:
        self.pictures = pictures
        self.tokens: list[int] = []
        self.sees: list[int] = []
        self.states: list[Tensor] = []
        self._slots: dict[tuple[int, int], int] = {}
        self._memory: dict[int, Tensor] = {}

    def extend(self, slot: int, tokens: Iterable[int]) -> int:
        """The slot that ends `tokens`, when they follow the one at `slot`, or the `START`."""
        for token in tokens:
            parent, slot = slot, self._slots.setdefault((slot, token), len(self.tokens))
            if slot == len(self.tokens):
                self.tokens.append(token)
                self.sees.append((0 if parent == START else self.sees[parent]) | 1 << slot)
        return slot

    def at(self, slots: Iterable[int]) -> Tensor:
        return torch.stack([self.states[slot] for slot in slots])

    @property
    def unread(self) -> slice:
        return slice(len(self.states), len(self.tokens))

    def mask(self, like: Tensor) -> Tensor:
        """[unread, all]: 0 where a token may look, and else minus infinity."""
        size = len(self.tokens)
        rows = b"".join(row.to_bytes(size // 8 + 1, "little") for row in self.sees[self.unread])
        packed = np.frombuffer(rows, np.uint8).reshape(-1, size // 8 + 1)
        return torch.from_numpy(np.unpackbits(packed, 1, size, "little")).to(like).log()

    def remember(self, layer: int, new: Tensor) -> Tensor:
        """Add the unread tokens' [2, 1, heads, N, D] keys and values, and give those of all."""
        unread, kept = self.unread, self._memory.get(layer)
        if kept is None:
            self._memory[layer] = new
            return new
        if kept.shape[3] < unread.stop:
            kept = self._memory[layer] = functional.pad(kept, (0, 0, 0, unread.stop))
        kept[:, :, :, unread] = new
        return kept[:, :, :, : unread.stop]


def read(decoder: nn.Module, embed: Callable[[Tree], Tensor], trees: Sequence[Tree]) -> None:
    """Give every unread token its state. `embed` gives a tree's unread tokens as [N, D]."""
    if not (trees := [tree for tree in trees if len(tree.states) < len(tree.tokens)]):
        return
    inputs = [embed(tree) for tree in trees]
    depths = [row.bit_count() - 1 for tree in trees for row in tree.sees[tree.unread]]
    states = decoder(
        inputs_embeds=torch.cat(inputs)[None],
        position_ids=torch.tensor([depths], device=inputs[0].device),
        use_cache=False,
        forest=[(tree, tree.mask(inputs[0])) for tree in trees],
    ).last_hidden_state[0]
    for tree, own in zip(trees, states.split([len(each) for each in inputs]), strict=True):
        tree.states += own.unbind()


def attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    scaling: float,
    forest: list[tuple[Tree, Tensor]],
    **_: object,
) -> tuple[Tensor, None]:
    """transformers' attention interface, for [1, heads, N, D] tokens of one tree after another."""
    sizes, results = [len(mask) for _, mask in forest], []
    pairs = torch.stack([key.to(value.dtype), value]).split(sizes, 3)
    for (tree, mask), own, pair in zip(forest, query.split(sizes, 2), pairs, strict=True):
        keys, values = tree.remember(module.layer_idx, pair)
        if keys.is_cuda:  # its lean kernel takes a mask only with as many keys' heads as queries'
            keys, values = (
                x.repeat_interleave(own.shape[1] // x.shape[1], 1) for x in (keys, values)
            )
        results.append(
            functional.scaled_dot_product_attention(
                own, keys, values, mask, scale=scaling, enable_gqa=not keys.is_cuda
            )
        )
    return torch.cat(results, 2).transpose(1, 2), None
