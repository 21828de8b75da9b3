"""A generator as the trainer sees it."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from lightning.fabric import Fabric
from torch import Tensor, nn
from torch.nn import functional

from surround.classes import GROUND_LABELS
from surround.data.clips import ClipSchedule
from surround.data.nuscenes import NuScenes
from surround.engine.loading import prefetch
from surround.engine.task import Task
from surround.engine.tracking import Report
from surround.errors import InputError
from surround.generate.library import Library
from surround.generate.model import Generator
from surround.generate.sampler import Sampler
from surround.generate.samples import Batch, BatchMaker
from surround.generate.settings import Settings
from surround.layout.folder import write_layouts
from surround.layout.scene import Style
from surround.render.pictures import contact_sheet
from surround.sources import open_source

log = logging.getLogger(__name__)


class GenerationTask(Task):
    """`folder` is the work folder, in which layouts are drawn unless the config names another."""

    model: Generator

    def __init__(self, settings: Settings, folder: Path) -> None:
        super().__init__()
        torch.manual_seed(settings.seed)
        self.settings, self.model, data = settings, settings.build_model(), settings.data
        dataset = NuScenes(settings.data_root, data.version, data.train_split)
        if not len(dataset):
            raise InputError(f"{dataset.tables} has no scene of the split '{data.train_split}'")
        self.library = Library(
            dataset, Path(data.layouts or folder / "layouts"), settings.image_size
        )
        self.make = BatchMaker(self.library, settings, self.model)
        self.batch_size, self.carry = settings.train_dataloader.batch_size, {}
        self.fingerprint = f"{len(dataset)} ({dataset.fingerprint[:12]})"

    def prepare(self, fabric: Fabric) -> int:
        """Each process draws the layouts of its share of the scenes."""
        dataset, starts = self.library.dataset, self.make.starts()
        if not len(starts):
            raise InputError(
                f"{dataset.root} has no drive of model.frames={self.model.frames} frames"
            )
        dataset.require_images()
        source = open_source(self.settings.data.source, dataset)
        style = Style(self.settings.image_size)
        if own := list(dataset.scenes().values())[fabric.global_rank :: fabric.world_size]:
            share = dataset.subset(np.isin(dataset.rows, np.concatenate([s.rows for s in own])))
            write_layouts(
                share,
                self.library.layouts,
                source,
                style,
                self.settings.train_dataloader.num_workers,
            )
        fabric.barrier()
        log.info("Training on %d frames, with layouts from %s", len(dataset), source.name)
        slots = self.batch_size * fabric.world_size
        self.schedule = ClipSchedule(
            [starts], slots, clip_length=1, seed=self.settings.seed, repeats=self.make.repeats()
        )
        return self.schedule.batches_per_epoch

    def load_pretrained(self) -> None:
        self.model.load_pretrained()

    def compile_parts(self) -> None:
        self.model.controller.compile()
        for block in self.model.unet.modules():
            if type(block).__name__ == "FeedForward":
                block.compile()

    def batches(self, fabric: Fabric, start: int) -> Iterator[Batch]:
        draws = (
            batch[fabric.global_rank :: fabric.world_size] for batch in self.schedule.batches(start)
        )
        return prefetch(self.make, draws, self.settings.train_dataloader.num_workers)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        model, scenes, terms = self.model, batch.scenes, {}
        if model.future:
            scenes, terms = model.future(scenes, batch.intents, model.text, batch.outcomes)
        clean, scheduler = model.encode(batch.images), model.scheduler
        steps, own = torch.randint(len(scheduler), (2, len(clean)), device=clean.device)
        is_own = torch.rand(len(clean), device=clean.device) < self.settings.uneven
        steps = own.where(is_own, steps[batch.groups])
        noise = torch.randn_like(clean)
        noisy = scheduler.add_noise(clean, noise, steps)
        said = model(noisy, steps, model.conditions(scenes)).float()

        power = scheduler.alphas_cumprod.to(clean.device)[steps].view(-1, 1, 1, 1)
        signal, rest = power.sqrt(), (1 - power).sqrt()
        wanted, guess = {
            "sample": (clean, said),
            "epsilon": (noise, (noisy - rest * said) / signal),
            "v_prediction": (signal * noise - rest * clean, signal * noisy - rest * said),
        }[scheduler.config.prediction_type]
        is_object = (batch.scenes.semantics[:, None] < min(GROUND_LABELS)).float()
        weights = 1 + self.settings.loss_weights.objects * functional.avg_pool2d(
            is_object, model.codec.stride
        )
        terms |= {
            "diffusion": (weights * (said - wanted).square()).mean(),
            "pose": model.pose.errors(clean, scenes.sources, batch.poses, learns=True).mean(),
            # A guess from almost pure noise says little of a pose.
            "consistency": (
                signal.flatten()
                * model.pose.errors(guess, scenes.sources, batch.poses, learns=False)
            ).mean(),
        }
        return {
            name: getattr(self.settings.loss_weights, name) * term for name, term in terms.items()
        }

    def validate(self, model: nn.Module, fabric: Fabric) -> Report:
        """A picture of one training group: real, generated and layout. The judge gives scores."""
        assert isinstance(model, Generator)
        batch = self.make(next(self.schedule.batches())[:1]).to(fabric.device)
        made = Sampler(model, self.settings.sampling).sample(batch.scenes, 0, batch.intents)
        rows = batch.images.cpu().numpy(), made, batch.scenes.pictures.cpu().numpy()
        return Report(media={"samples": contact_sheet(rows)})
