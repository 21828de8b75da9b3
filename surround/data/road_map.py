"""A road map, and nuScenes' two files for it: the mask, and the map expansion (version 1.3)."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

PIXELS_PER_METRE = 10
MARGIN = 10.0
LAYERS = (
    "polygon", "line", "node", "drivable_area", "road_segment", "road_block", "lane",
    "ped_crossing", "walkway", "stop_line", "carpark_area", "road_divider", "lane_divider",
    "traffic_light", "lane_connector",
)  # fmt: skip

Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class MapLane:
    """A `center` line [P, 2] in the direction of travel, and the lanes that it leads into."""

    center: np.ndarray
    width: float
    is_connector: bool
    outgoing: list[int]


@dataclass(frozen=True, eq=False)
class RoadMap:
    """Outlines and lines, each [P, 2] in the world frame, where x and y must be positive."""

    roads: list[np.ndarray]
    junctions: list[np.ndarray]
    walkways: list[np.ndarray]
    crossings: list[np.ndarray]
    road_dividers: list[np.ndarray]
    lane_dividers: list[np.ndarray]
    lanes: list[MapLane]

    @property
    def canvas(self) -> np.ndarray:
        """The map's width and height in metres."""
        return np.ceil(np.concatenate(self.roads + self.walkways).max(axis=0) + MARGIN)

    def mask(self) -> Image.Image:
        """White on roads and walkways. The world's origin is its lower left corner."""
        width, height = (self.canvas * PIXELS_PER_METRE).astype(int).tolist()
        image = Image.new("L", (width, height))
        for outline in self.roads + self.junctions + self.walkways:
            pixels = np.rint(outline * (PIXELS_PER_METRE, -PIXELS_PER_METRE) + (0, height))
            ImageDraw.Draw(image).polygon(pixels.ravel().tolist(), 255)
        return image

    def expansion(self) -> Row:
        layers = _Layers()
        drivable = [layers.polygon(outline) for outline in self.roads + self.junctions]
        area = layers.add("drivable_area", polygon_tokens=drivable)
        for i, polygon in enumerate(drivable):
            kind = dict(is_intersection=i >= len(self.roads), drivable_area_token=area)
            layers.add("road_segment", polygon_token=polygon, **kind)
        for outline in self.walkways:
            layers.add("walkway", polygon_token=layers.polygon(outline))
        for outline in self.crossings:
            layers.add(
                "ped_crossing", polygon_token=layers.polygon(outline), road_segment_token=None
            )
        for line in self.road_dividers:
            layers.add("road_divider", line_token=layers.line(line), road_segment_token=None)
        for line in self.lane_dividers:
            layers.add("lane_divider", line_token=layers.line(line), lane_divider_segments=[])
        tokens = [layers.lane(lane) for lane in self.lanes]
        links: Row = {token: dict(incoming=[], outgoing=[]) for token in tokens}
        for token, lane in zip(tokens, self.lanes, strict=True):
            for following in lane.outgoing:
                links[token]["outgoing"].append(tokens[following])
                links[tokens[following]]["incoming"].append(token)
        paths = {
            token: _arclines(lane.center) for token, lane in zip(tokens, self.lanes, strict=True)
        }
        head = dict(version="1.3", canvas_edge=self.canvas.tolist())
        return (
            head
            | {name: layers.rows[name] for name in LAYERS}
            | dict(arcline_path_3=paths, connectivity=links)
        )


class _Layers:
    """Each method adds a record and gives its token."""

    def __init__(self) -> None:
        self.rows: dict[str, list[Row]] = defaultdict(list)

    def add(self, layer: str, **fields: Any) -> str:
        token = f"{layer}-{len(self.rows[layer])}"
        self.rows[layer].append({"token": token, **fields})
        return token

    def polygon(self, outline: np.ndarray) -> str:
        return self.add("polygon", exterior_node_tokens=self._nodes(outline), holes=[])

    def line(self, points: np.ndarray) -> str:
        return self.add("line", node_tokens=self._nodes(points))

    def lane(self, lane: MapLane) -> str:
        ahead = np.gradient(lane.center, axis=0)
        aside = ahead[:, ::-1] * (-1, 1) / np.linalg.norm(ahead, axis=1, keepdims=True)
        left, right = (lane.center + side * lane.width / 2 * aside for side in (1, -1))
        polygon = self.polygon(np.concatenate([right, left[::-1]]))
        if lane.is_connector:
            return self.add("lane_connector", polygon_token=polygon)
        return self.add(
            "lane",
            polygon_token=polygon,
            lane_type="CAR",
            from_edge_line_token=self.line(np.stack([left[0], right[0]])),
            to_edge_line_token=self.line(np.stack([left[-1], right[-1]])),
            left_lane_divider_segments=[],
            right_lane_divider_segments=[],
        )

    def _nodes(self, points: np.ndarray) -> list[str]:
        return [self.add("node", x=x, y=y) for x, y in points.round(3).tolist()]


def _arclines(center: np.ndarray) -> list[Row]:
    """Each step of the line, as an arc-line-arc path whose arcs have no length."""
    steps = np.diff(center, axis=0)
    headings, lengths = np.arctan2(steps[:, 1], steps[:, 0]).tolist(), np.hypot(*steps.T).tolist()
    points = center.round(3).tolist()
    return [
        dict(
            start_pose=[*start, heading],
            end_pose=[*end, heading],
            shape="LSL",
            radius=999.999,
            segment_length=[0.0, length, 0.0],
        )
        for start, end, heading, length in zip(points, points[1:], headings, lengths, strict=False)
    ]
