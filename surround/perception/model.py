"""The whole model, composed from the parts that its config names."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

import surround.perception.backbone  # importing a part registers it
import surround.perception.branches
import surround.perception.foreign
import surround.perception.heads
import surround.perception.lift  # noqa: F401
from surround.engine.parts import PARTS, Part, build
from surround.errors import InputError
from surround.geometry import VoxelGrid
from surround.perception.depth_net import DepthBins
from surround.perception.heads.detection import CenterHead, DetectionMaps
from surround.perception.heads.forecast import ForecastHead
from surround.perception.heads.sdf import Field
from surround.perception.intake import Intake, Reader
from surround.perception.published.relifting import Relifting
from surround.perception.temporal import History
from surround.perception.views import Views

IMAGE_PARTS = ("backbone", "neck", "depth_net")
BRANCH_OF = dict(
    detection="detection", forecast="detection", occupancy="occupancy", sdf="occupancy"
)


@dataclass(frozen=True)
class Heads:
    """Set one to None to switch it off. With none, the model stops at each image's depth."""

    detection: Part | None = None
    occupancy: Part | None = None
    sdf: Part | None = None
    forecast: Part | None = None


@dataclass(frozen=True)
class Output:
    """What the model says of B frames. A head that is switched off gives None.

    Attributes:
        depth: [M, bins, h, w] logits for each image.
        occupancy: [B, X, Y, Z, classes] logits.
        forecast: [B, X, Y, C] the maps that the forecast's decoder reads.
        segments: [M, classes, h, w] logits for each image, only while training.
        points_in_grid: [B] how many of the lifted points were pooled.
        history: to pass in with the next frames; None for a single-frame model.
    """

    depth: Tensor
    history: History | None
    segments: Tensor | None = None
    points_in_grid: Tensor | None = None
    detection: DetectionMaps | None = None
    occupancy: Tensor | None = None
    sdf: Field | None = None
    forecast: Tensor | None = None


@PARTS.register_module()
class Perceiver(nn.Module):
    """Images, to depth and context, to bird's-eye features, to heads."""

    def __init__(
        self,
        grid: VoxelGrid,
        image_size: tuple[int, int],
        backbone: Part,
        neck: Part,
        depth_bins: DepthBins,
        depth_net: Part,
        lift: Part,
        temporal: Part,
        branches: Part,
        heads: Heads,
        intake: Intake = Intake(),  # noqa: B008 (it is frozen)
    ) -> None:
        super().__init__()
        self.grid, self.image_size, self.bins = grid, image_size, depth_bins
        self.backbone = build(backbone, "model.backbone")
        stages = dict(in_channels=self.backbone.channels, strides=self.backbone.strides)
        self.neck = build(neck, "model.neck", **stages)
        self.stride, self.intake = self.neck.stride, intake
        if any(side % self.stride for side in image_size):
            raise InputError(
                f"image_size {image_size} must be multiples of the stride, {self.stride}"
            )
        sizes = dict(bins=depth_bins.count, rows=image_size[0] // self.stride)
        self.depth_net = build(
            depth_net, "model.depth_net", in_channels=self.neck.channels, **sizes
        )
        self.lift = build(lift, "model.lift", grid=grid, bins=depth_bins)
        self.heads, self.frames = nn.ModuleDict(), 1
        if parts := {name: part for name, part in vars(heads).items() if part is not None}:
            self._add_heads(parts, temporal, branches)
        self.to(memory_format=torch.channels_last)

    def _add_heads(self, parts: dict[str, Part], temporal: Part, branches: Part) -> None:
        bev_grid, pooled = self.lift.grid, self.depth_net.context_channels * self.lift.layers
        self.temporal = build(temporal, "model.temporal", grid=bev_grid, in_channels=pooled)
        self.frames = self.temporal.frames
        self.branch_of = {name: BRANCH_OF[name] for name in parts}
        self.branches = build(
            branches,
            "model.branches",
            frame_channels=self.temporal.channels,
            frames=self.temporal.maps,
            needed=sorted(set(self.branch_of.values())),
        )
        context = dict(
            grid=self.grid,
            bev_grid=bev_grid,
            in_channels=self.branches.channels,
            frames=self.frames,
        )
        for name, part in parts.items():
            self.heads[name] = build(part, f"model.heads.{name}", detector=self.detector, **context)
        if self.relifts and self.detector and self.detector.matcher:
            raise InputError("Relifting keeps no objects: set heads.detection.follow=0")

    @property
    def relifts(self) -> bool:
        """Then history is by image, and needs the same cameras in the same order."""
        return isinstance(getattr(self, "temporal", None), Relifting)

    @property
    def detector(self) -> CenterHead | None:
        return getattr(self.heads, "detection", None)

    @property
    def forecaster(self) -> ForecastHead | None:
        return getattr(self.heads, "forecast", None)

    @property
    def reader(self) -> Reader:
        reads_map = self.forecaster and self.forecaster.road_map
        return Reader(self.intake, self.image_size, self.grid if reads_map else None)

    @property
    def is_binary(self) -> bool:
        """Whether its voxels tell only occupied (`others`) from free."""
        return "occupancy" in self.heads and bool(self.heads["occupancy"].binary)

    def compile_parts(self) -> None:
        """For training. The parts that are left out have inputs that change as a run starts."""
        for name in (*IMAGE_PARTS, *(["branches"] if self.heads else [])):
            self.get_submodule(name).compile()
        for head in self.heads.values():
            head.compile()

    def forward(
        self, views: Views, history: History | None = None, restart: Tensor | None = None
    ) -> Output:
        """`history` comes from the frames before; `restart` [B] marks where it does not apply."""
        features, lifted = self.neck(self.backbone(views.images)), views.as_lifted()
        depth, context, segments = self.depth_net(features, lifted)
        if not self.heads:
            return Output(depth, None, segments)
        plan, chance = self.lift.plan(lifted, *depth.shape[2:]), depth.softmax(1)
        pooled = self.lift(chance, context, plan)
        if self.relifts:
            before, later = self.temporal(self.lift, views, chance, context, history, restart)
            fused = torch.cat([pooled, before], 1)
        else:
            fused, later = self.temporal(pooled, views.world_from_key, history, restart)
        features, objects = self.branches(fused), None
        results = {
            name: head(features[self.branch_of[name]])
            for name, head in self.heads.items()
            if head is not self.forecaster
        }
        if (detector := self.detector) and detector.matcher:
            earlier = history.objects_in(views, restart) if history else None
            results["detection"], objects = detector.followed(results["detection"], earlier)
            later = replace(later, objects=objects, time_s=views.time_s)
        if self.forecaster:
            results["forecast"] = self.forecaster(features["detection"], objects, views.roads)
        return Output(depth, later, segments, self.lift.points_in_grid(plan), **results)
