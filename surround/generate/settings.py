"""The keys of a generator's config, with their defaults."""

from dataclasses import dataclass, field

from surround.engine.parts import Part, build
from surround.engine.settings import Count, Positive, PositiveInt, RunSettings, Share
from surround.generate.model import Generator
from surround.perception.settings import Side, Weight


@dataclass(frozen=True)
class Data:
    """`layouts` is a folder for `surround layout`'s files: by default, one in the work folder."""

    version: str | None = None
    train_split: str = "train"
    layouts: str | None = None
    source: str | None = None


@dataclass(frozen=True)
class TrainLoader:
    """A batch is so many frames with all their cameras, or so many clips of one camera each."""

    batch_size: PositiveInt = 1
    num_workers: Count = 0


@dataclass(frozen=True)
class LossWeights:
    """`objects` is how much more a pixel of an object counts in `diffusion` than another does."""

    diffusion: Weight = 1.0
    objects: Weight = 2.0
    consistency: Weight = 0.002
    pose: Weight = 0.02
    motion: Weight = 0.05
    concept: Weight = 0.02
    flow: Weight = 0.02


@dataclass(frozen=True)
class Sampling:
    """`guidance` above 1 pushes images toward their prompt, at twice the cost."""

    steps: PositiveInt = 20
    guidance: Positive = 1.0


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """What stored weights need in order to generate."""

    model: Part
    image_size: tuple[Side, Side]
    sampling: Sampling = field(default_factory=Sampling)

    def build_model(self) -> Generator:
        return build(self.model, "model", image_size=self.image_size)


@dataclass(frozen=True, kw_only=True)
class Settings(ModelSettings, RunSettings):
    """Some shares of what is trained on.

    Attributes:
        unprompted: groups without a prompt, for guidance.
        refine: frames that come with a rough version and a key frame.
        uneven: images with a noise level of their own, which teaches them to heed the others.
    """

    data_root: str
    data: Data = field(default_factory=Data)
    train_dataloader: TrainLoader = field(default_factory=TrainLoader)
    loss_weights: LossWeights = field(default_factory=LossWeights)
    unprompted: Share = 0.1
    refine: Share = 0.25
    uneven: Share = 0.0
