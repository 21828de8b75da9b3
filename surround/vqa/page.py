"""One frame's answers as a page: the marked objects, the trajectory and the graph."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from surround.geometry import VoxelGrid
from surround.render.page import Card, Diagram, Figure, Section, write_page
from surround.render.pictures import titled
from surround.render.plans import Plan, birds_eye
from surround.report import Cell, Table
from surround.sources import Snapshot
from surround.vqa import STAGES
from surround.vqa.driving import TIMES_S, parse_waypoints
from surround.vqa.files import Answer
from surround.vqa.graph import Graph, Node, Photo
from surround.vqa.tags import Tag, find_tags

WIDTH, GRID_GAP = 560, 5
COLOURS = {"in a question": (255, 200, 0), "in an answer": (0, 220, 255)}
PATHS = {"true": (160, 160, 160), "answered": (0, 220, 255)}


def write_answers_page(path: Path, graph: Graph, answers: Sequence[Answer]) -> None:
    by_id = {each.id: each for each in answers}
    said = {node: by_id[graph.id(node)] for node in graph.nodes}
    marks = [
        find_tags(" ".join(node.question for node in said)),
        find_tags(" ".join(each.answer or "" for each in said.values())),
    ]
    figures = [Figure(name, _marked(name, photo, marks)) for name, photo in graph.photos.items()]
    rows = [figures[start : start + 3] for start in range(0, len(figures), 3)]
    sections = [
        Section("Objects", figures=rows, legend=COLOURS),
        *(_trajectory(node, each) for node, each in said.items() if node.stage == "motion"),
        Section("Graph", diagram=_diagram(graph, said)),
    ]
    write_page(path, f"{graph.scene}: {graph.token}", "The answers are a model's.", sections)


def _marked(name: str, photo: Photo, marks: list[list[Tag]]) -> Image.Image:
    height, width = photo.size
    picture = photo.read((max(round(height * WIDTH / width), 1), WIDTH))
    pen = ImageDraw.Draw(picture)
    for tags, colour, radius in zip(marks, COLOURS.values(), (12, 7), strict=True):
        for tag in {tag for tag in tags if tag.camera == name}:
            x, y = np.clip(np.multiply(tag[2:], WIDTH / width), 0, picture.size).tolist()
            pen.circle((x, y), radius, outline=colour, width=3)
            pen.text(
                (x + 15, y - 8),
                tag.name[:9],
                colour,
                font_size=15,
                stroke_width=2,
                stroke_fill="black",
            )
    return picture


def _trajectory(node: Node, said: Answer) -> Section:
    true, answered = parse_waypoints(node.truth), parse_waypoints(said.answer or "")
    paths = {
        name: path for name, path in zip(PATHS, (true, answered), strict=True) if path is not None
    }
    farthest = np.abs(list(paths.values())).max(initial=8)
    reach = GRID_GAP * min(farthest // GRID_GAP + 2, 20)
    plan = Plan(
        VoxelGrid((-GRID_GAP, -2 * reach, 0), (reach + GRID_GAP, 4 * reach, 1), (1, 1, 1)),
        2 * WIDTH,
    )
    picture = birds_eye(Snapshot(), plan)
    pen = ImageDraw.Draw(picture)
    for metres in range(GRID_GAP, int(2 * reach), GRID_GAP):
        pen.circle(plan.pixels(np.zeros(2)).tolist(), metres * plan.scale, outline=(60, 60, 70))
    for name, path in paths.items():
        pixels = plan.pixels(np.pad(path, ((1, 0), (0, 0)))).clip(-9999, 9999)
        pen.line(pixels.ravel().tolist(), PATHS[name], 2)
        for pixel in pixels[1:]:
            pen.circle(pixel.tolist(), 4, PATHS[name])
    figure = Figure("From above", titled(picture, f"rings are {GRID_GAP} m apart"))
    tables = [] if answered is None else [_waypoints(answered, said.check or {})]
    return Section("Trajectory", tables, [[figure]], legend={name: PATHS[name] for name in paths})


def _waypoints(path: np.ndarray, check: dict[str, list[float | None]]) -> Table:
    rows: list[list[Cell]] = [["ahead (m)", *path[:, 0]], ["left (m)", *path[:, 1]]]
    names = {"risks": "risk, from the forecast", "clearances": "clearance (m), from the SDF"}
    rows += [[name, *check[key]] for key, name in names.items() if key in check]
    notes = ["A dash is beyond what perception knows."] if check else []
    return Table("Waypoints", ["", *(f"{t:g} s" for t in TIMES_S)], rows, notes)


def _diagram(graph: Graph, said: dict[Node, Answer]) -> Diagram:
    """An edge is left out where a path through another parent stands for it."""
    columns: dict[str, list[Card]] = {
        stage: [
            Card(node.number, node.question, said[node].answer or "", node.truth) for node in nodes
        ]
        for stage in STAGES
        if (nodes := graph.only([stage]).nodes)
    }
    edges = [
        (parent.number, node.number)
        for node, parents in graph.parents.items()
        for parent in parents
        if not any(parent in graph.parents[other] for other in parents)
    ]
    return Diagram(columns, edges)
