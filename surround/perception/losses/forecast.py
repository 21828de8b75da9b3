"""ImplicitO's losses, and one that shows its offsets where to look."""

import torch
from torch import Tensor
from torch.nn import functional

from surround.forecast.decoder import Decoder
from surround.perception.losses.reduce import mean
from surround.perception.samples import Targets


def forecast_losses(decoder: Decoder, maps: Tensor, targets: Targets) -> dict[str, Tensor]:
    frame, row = targets.query_weights.isfinite().nonzero(as_tuple=True)
    weights, queries = targets.query_weights[frame, row], targets.queries[frame, row]
    occupied, flow, source = targets.outcomes[frame, row].split([1, 2, 2], 1)
    said = decoder(maps, queries, frame)
    errors = functional.binary_cross_entropy_with_logits(
        said.logits, occupied[:, 0], weights, reduction="sum"
    )
    has_flow = flow[:, 0].isfinite()
    terms = {
        "future": errors / weights.sum().clamp(min=1),
        "flow": mean((said.flow[has_flow] - flow[has_flow]).norm(dim=1)),
    }
    if decoder.offsets:
        was_at = functional.pad(queries[:, :2] + source, (0, 1))
        was_seen = (decoder.grid.to_unit(was_at)[:, :2].abs() < 1).all(1)
        misses = (said.offsets[was_seen] - source[was_seen, None]).norm(dim=2)
        terms["offset"] = mean(torch.log1p(misses.amin(1)))
    return terms
