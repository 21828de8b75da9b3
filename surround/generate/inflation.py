"""What is added to an image UNet so that its images follow layouts and agree with one another.

The additions hang on forward hooks, so the UNet's own tensors keep diffusers' names. Each starts
at zero, and so at first changes nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from surround.classes import FREE
from surround.generate.control import zeroed

NEARNESS = 40.0
"""Attention's logit gains this times the cosine between two tokens' bearings from the car."""
BEARING_CHANNELS = 8


@dataclass
class Wiring:
    """All that the additions need, and that stays the same through every step of sampling.

    Attributes:
        sides, sources: as in `Scenes`.
        layouts: what to add after each of the UNet's residual blocks.
        bearings, classes: by level, [N, tokens, 3] unit vectors and [N, tokens] labels.
        class_words: [classes, words, channels].
    """

    sides: Tensor
    sources: Tensor
    layouts: list[Tensor]
    bearings: list[Tensor]
    classes: list[Tensor]
    class_words: Tensor
    remembered: dict[int, Any] = field(default_factory=dict)


class Socket:
    """Where the hooks find the wiring of the call in progress."""

    wiring: Wiring


class Inflation(nn.Module):
    """Hooks itself into a `UNet2DConditionModel`.

    Args:
        control_widths: the layout controller's, by level.
        consistency, local_prompts: whether attention blocks get those.
    """

    def __init__(
        self, unet: Any, control_widths: list[int], consistency: bool, local_prompts: bool
    ) -> None:
        from diffusers.models.attention import BasicTransformerBlock
        from diffusers.models.resnet import ResnetBlock2D

        super().__init__()
        self.socket, last = Socket(), len(control_widths) - 1
        self.after_blocks, self.attention, self.prompts = (nn.ModuleList() for _ in range(3))
        stages = [*enumerate(unet.down_blocks), (last, unet.mid_block)]
        stages += [(last - i, stage) for i, stage in enumerate(unet.up_blocks)]
        for level, stage in stages:
            for block in stage.modules():
                if isinstance(block, ResnetBlock2D):
                    sizes = control_widths[level], block.out_channels
                    added = AfterBlock(self.socket, len(self.after_blocks), level, *sizes)
                    block.register_forward_hook(self.after_blocks.append(added)[-1].hook)
                if isinstance(block, BasicTransformerBlock) and consistency:
                    attention = Consistency(
                        self.socket, level, block.attn1.query_dim, block.attn1.heads
                    )
                    block.attn1.register_forward_hook(self.attention.append(attention)[-1].hook)
                if isinstance(block, BasicTransformerBlock) and local_prompts:
                    prompt = LocalPrompt(
                        self.socket, len(self.prompts), level, block.attn2.query_dim
                    )
                    block.attn2.register_forward_hook(self.prompts.append(prompt)[-1].hook)

    def layouts(self, controls: list[Tensor]) -> list[Tensor]:
        blocks = cast(Iterable[AfterBlock], self.after_blocks)
        return [block.layout(controls[block.level]) for block in blocks]


class AfterBlock(nn.Module):
    """Adds the layout's features, and a pseudo-3D convolution along the axis of views or time."""

    def __init__(
        self, socket: Socket, number: int, level: int, controls: int, channels: int
    ) -> None:
        super().__init__()
        self.socket, self.number, self.level = socket, number, level
        self.layout = zeroed(nn.Conv2d(controls, channels, 1))
        self.along = zeroed(nn.Conv2d(3 * channels, channels, 1))

    def hook(self, block: nn.Module, inputs: tuple, features: Tensor) -> Tensor:
        wiring, cells = self.socket.wiring, features.permute(0, 2, 3, 1)
        before, after = (cells.index_select(0, side) for side in wiring.sides.T)
        mixed = self.along(torch.cat([before, cells, after], 3).permute(0, 3, 1, 2))
        return features + mixed + wiring.layouts[self.number]


class Consistency(nn.Module):
    """Each image's tokens attend to those of its two sources, most of all in their own direction.

    Keys and values are projected once for each image, and then gathered.
    """

    def __init__(self, socket: Socket, level: int, channels: int, heads: int) -> None:
        super().__init__()
        self.socket, self.level, self.heads = socket, level, heads
        self.project = nn.Linear(channels, 3 * channels, bias=False)
        self.out = zeroed(nn.Linear(channels, channels))

    def hook(self, attention: nn.Module, inputs: tuple, attended: Tensor) -> Tensor:
        return attended + self(inputs[0])

    def forward(self, tokens: Tensor) -> Tensor:
        wiring = self.socket.wiring
        query, key, value = self.projected(tokens, wiring.bearings[self.level])
        key, value = (
            x.index_select(0, wiring.sources.flatten()).view(len(x), -1, *x.shape[2:])
            for x in (key, value)
        )
        return self.attended(query, key, value)

    def projected(self, tokens: Tensor, bearings: Tensor) -> list[Tensor]:
        """[N, tokens, heads, channels] each. Bearings ride along, which keeps attention fused."""
        query, key, value = self.project(tokens).unflatten(2, (3, self.heads, -1)).unbind(2)
        bearings = functional.pad(bearings, (0, BEARING_CHANNELS - 3)).to(query.dtype)
        bearings = bearings[:, :, None].expand(-1, -1, self.heads, -1)
        parts = (
            (query * query.shape[3] ** -0.5, NEARNESS * bearings),
            (key, bearings),
            (value, 0 * bearings),
        )
        return [torch.cat(part, 3) for part in parts]

    def attended(self, *query_key_value: Tensor) -> Tensor:
        query, key, value = (x.transpose(1, 2) for x in query_key_value)
        found = functional.scaled_dot_product_attention(query, key, value, scale=1)
        return self.out(found[..., :-BEARING_CHANNELS].transpose(1, 2).flatten(2))


class LocalPrompt(nn.Module):
    """Each token also attends to the name of its class, by the UNet's own cross-attention."""

    def __init__(self, socket: Socket, number: int, level: int, channels: int) -> None:
        super().__init__()
        self.socket, self.number, self.level = socket, number, level
        self.gate = nn.Parameter(torch.zeros(channels))

    def hook(self, attention: Any, inputs: tuple, attended: Tensor) -> Tensor:
        def by_head(tokens: Tensor) -> Tensor:
            return tokens.unflatten(2, (attention.heads, -1)).transpose(1, 2)

        wiring, query = self.socket.wiring, by_head(attention.to_q(inputs[0]))
        if self.number not in wiring.remembered:
            words, classes = wiring.class_words, wiring.classes[self.level]
            owner = torch.arange(FREE + 1, device=words.device).repeat_interleave(words.shape[1])
            pair = (
                by_head(each(words.flatten(0, 1)[None]))
                for each in (attention.to_k, attention.to_v)
            )
            key, value = (x.expand(len(query), -1, -1, -1) for x in pair)
            wiring.remembered[self.number] = key, value, classes[:, None, :, None] == owner
        found = functional.scaled_dot_product_attention(query, *wiring.remembered[self.number])
        return attended + self.gate * attention.to_out[0](found.transpose(1, 2).flatten(2))
