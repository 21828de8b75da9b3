"""Sampling a frame's six images, against a plain loop over its views."""

import itertools
from collections.abc import Iterator
from unittest.mock import patch

import torch
from torch import Tensor

from surround.bench.drives import drive
from surround.bench.timing import Bench, Row, race
from surround.data.maps import find_maps
from surround.engine.config import load_config
from surround.engine.parts import bind
from surround.generate.inflation import Consistency
from surround.generate.model import Conditions, Generator
from surround.generate.sampler import Sampler
from surround.generate.scenes import Scenes
from surround.generate.settings import Settings
from surround.layout.scene import SceneLayouts, Style
from surround.sources import open_source


def rows(bench: Bench) -> Iterator[Row]:
    quick = {"image_size": (32, 64), "sampling.steps": 1}
    settings = bind(Settings, load_config("tiny_diffusion", quick if bench.quick else {}))
    with drive(1, bench.quick) as scene:
        maps, source = next(iter(find_maps(scene).values())), open_source(None, scene)
        views = SceneLayouts(scene, source, maps, Style(settings.image_size)).views(0)
    scenes, (height, width) = Scenes.across_views(views, "Overcast."), settings.image_size
    for device in bench.devices:
        sampler = Sampler(settings.build_model().to(device), settings.sampling)
        yield race(
            f"sampling six views of {height}x{width} in {settings.sampling.steps} steps",
            lambda sampler=sampler: sampler.sample(scenes, 0),  # type: ignore[misc]
            "attention view by view, and layouts encoded at each step",
            lambda sampler=sampler: sample_plainly(sampler, scenes),  # type: ignore[misc]
            bench.repeats(5),
            device,
        )


def sample_plainly(sampler: Sampler, scenes: Scenes) -> object:
    """The same images. The UNet's own layers still take all views at once."""
    denoise, on_device = Generator.forward, scenes.to(sampler.model.unet.device)
    calls = itertools.count()

    def afresh(model: Generator, noisy: Tensor, step: Tensor, first: Conditions) -> Tensor:
        return denoise(model, noisy, step, model.conditions(on_device) if next(calls) else first)

    with patch.object(Generator, "forward", afresh), patch.object(Consistency, "forward", _by_view):
        return sampler.sample(scenes, 0)


def _by_view(attention: Consistency, tokens: Tensor) -> Tensor:
    wiring, results = attention.socket.wiring, []
    bearings = wiring.bearings[attention.level]
    for view, sources in enumerate(wiring.sources):
        query, _, _ = attention.projected(tokens[view, None], bearings[view, None])
        theirs = (each[sources].flatten(0, 1)[None] for each in (tokens, bearings))
        results.append(attention.attended(query, *attention.projected(*theirs)[1:]))
    return torch.cat(results)
