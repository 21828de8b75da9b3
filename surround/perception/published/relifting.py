"""BEVDepth's two frames: the earlier one's images are lifted anew, into the present."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from surround.engine.parts import PARTS
from surround.geometry.pose import inverted
from surround.perception.lift import LiftSplat
from surround.perception.temporal import History, choose
from surround.perception.views import Views


@PARTS.register_module()
class Relifting(nn.Module):
    """Its `History` holds each image's depth and context, and that image's world-from-camera."""

    frames = maps = 2

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.channels = in_channels

    def forward(
        self,
        lift: LiftSplat,
        views: Views,
        chance: Tensor,
        context: Tensor,
        history: History | None,
        restart: Tensor | None,
    ) -> tuple[Tensor, History]:
        """The earlier frame's pooled features, and the history for the next."""
        world_from_key = views.world_from_key[views.frame]
        features = torch.cat([chance, context.to(chance.dtype)], 1).detach()
        now = past = History(features, world_from_key @ views.key_from_cam.to(world_from_key.dtype))
        if history is not None and history.features.shape == features.shape:
            fresh = None if restart is None else restart[views.frame]
            past = History(
                choose(fresh, now.features, history.features),
                choose(fresh, now.world_from_key, history.world_from_key),
            )
        key_from_cam = (inverted(world_from_key) @ past.world_from_key).float()
        plan = lift.plan(replace(views, key_from_cam=key_from_cam).as_lifted(), *chance.shape[2:])
        earlier, old_context = past.features.tensor_split([chance.shape[1]], 1)
        return lift(earlier, old_context.to(context.dtype), plan), now
