"""The DriveLM challenge's scores, and the paper's for behaviour and motion."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from surround.classes import DETECTION_CLASSES
from surround.metrics.language import language_scores
from surround.report import Cell, Scores, Table
from surround.vqa.driving import TIMES_S, Behaviour, options_of, parse_waypoints
from surround.vqa.frames import frames_of
from surround.vqa.graph import Graph, Node

if TYPE_CHECKING:
    from surround.data.nuscenes import NuScenes

ACCURACY, GPT, LANGUAGE, MATCH = range(4)
NEAR_PIXELS, EPSILON = 16, 1e-8
MISS = 50.0
"""Metres by which each waypoint of an unreadable trajectory counts as off. It also collides."""
ROWS = {
    "accuracy": "accuracy", "match_f1": "match F1 (%)", "naming_f1": "first answer's F1 (%)",
    **{f"bleu_{n}": f"BLEU-{n}" for n in (1, 2, 3, 4)},
    "rouge_l": "ROUGE-L", "cider": "CIDEr", "gpt": "GPT score", "match": "match, with GPT",
    "final": "final score", "behavior_accuracy": "behaviour accuracy", "speed_accuracy": "  speed",
    "steering_accuracy": "  steering", "ade": "ADE (m)", "fde": "FDE (m)",
    "collision_rate": "collision rate",
}  # fmt: skip

Pair = tuple[str, str]
"""An answer, and the true one."""
Judge = Callable[[Sequence[Pair]], list[float]]


def score_answers(
    graphs: Sequence[Graph],
    answers: Mapping[str, str],
    dataset: "NuScenes | None" = None,
    judge: Judge | None = None,
) -> Scores:
    """A score without questions is None. Collisions need a `dataset`, unless the file names one."""
    asked = [(graph, node, answers[graph.id(node)]) for graph in graphs for node in graph.nodes]
    passed = [pair for graph in graphs for pair in _gated(graph, answers)]
    motion = _motion([each for each in asked if each[1].stage == "motion"], dataset)
    return {
        **_challenge(passed, judge),
        **_behaviour([(node, said) for _, node, said in asked if node.stage == "behavior"]),
        **motion,
        "questions": len(asked),
        "skipped": len(asked) - len(passed),
        "gated": all(_opening(graph, answers) for graph in graphs),
        "naming_f1": _mean(
            [100 * matched(*p)[1] for g in graphs if (p := _opening(g, answers)) and _places(p[1])]
        ),
        "unparsed": [graph.id(node) for graph, node, said in asked if not _parses(node, said)],
        "rule_made": any(graph.origin and graph.origin.made_by == "rules" for graph in graphs),
    }


def vqa_tables(scores: Scores) -> list[Table]:
    rows: list[list[Cell]] = [[n, scores[k]] for k, n in ROWS.items() if scores.get(k) is not None]
    unparsed = scores["unparsed"]
    notes = [
        f"Of {scores['questions']} questions, the challenge's gating skips {scores['skipped']}: "
        "they are about objects that the frame's first answer did not find."
        if scores["gated"]
        else "Not the challenge's scores: its gating needs each frame's first answer.",
        *["Collisions need the questions' dataset: give --data."]
        * (scores["ade"] is not None and scores["collision_rate"] is None),
        *[f"Unreadable, and so wrong: {len(unparsed)}, such as {name}." for name in unparsed[:1]],
        *["The true answers are rule-made."] * scores["rule_made"],
        *["No final score: half of it needs --gpt-url."] * ("gpt" not in scores),
    ]
    return [Table("DriveLM", ["", "score"], rows, [" ".join(notes)], decimals=4)]


def matched(answer: str, truth: str) -> tuple[list[tuple[float, float]], float]:
    """The true places that the answer's numbers find, and the F1 of that."""
    said, left, found = _places(answer), _places(truth), []
    for x, y in said:
        apart = [abs(x - other[0]) + abs(y - other[1]) for other in left]
        if min(apart, default=NEAR_PIXELS) < NEAR_PIXELS:
            found.append(left.pop(apart.index(min(apart))))
    precision, recall = (len(found) / (n + EPSILON) for n in (len(said), len(found) + len(left)))
    return found, 2 * precision * recall / (precision + recall + EPSILON)


def _places(text: str) -> list[tuple[float, float]]:
    numbers = [float(each) for each in re.findall(r"\d+(?:\.\d+)?", text) if "." in each]
    return list(zip(numbers[::2], numbers[1::2], strict=False))


def _opening(graph: Graph, answers: Mapping[str, str]) -> Pair | None:
    """Of the frame's first question, which names its objects."""
    if graph.first is None or graph.id(graph.first) not in answers:
        return None
    return answers[graph.id(graph.first)], graph.first.truth


def _gated(graph: Graph, answers: Mapping[str, str]) -> Iterator[tuple[Node, str]]:
    found = set(matched(*opening)[0]) if (opening := _opening(graph, answers)) else None
    for node in graph.nodes:
        if found is None or node.number == 0 or set(_places(node.question)) <= found:
            yield node, answers[graph.id(node)]


def _challenge(passed: list[tuple[Node, str]], judge: Judge | None) -> Scores:
    pairs = [[(said, n.truth) for n, said in passed if kind in n.metrics] for kind in range(4)]
    scores: Scores = {
        "accuracy": _mean([said == truth for said, truth in pairs[ACCURACY]]),
        "accuracy_questions": len(pairs[ACCURACY]),
        "match_f1": _mean([100 * matched(*pair)[1] for pair in pairs[MATCH]]),
        **language_scores(pairs[LANGUAGE]),
    }
    if judge:
        scores["gpt"] = _mean(judge(pairs[GPT]))
        scores["match"] = (
            fmean([scores["match_f1"], fmean(judge(pairs[MATCH]))]) if pairs[MATCH] else None
        )
    if judge and all(pairs):
        bleu = fmean(scores[f"bleu_{n}"] for n in (1, 2, 3, 4))
        language = fmean([bleu, scores["rouge_l"], scores["cider"] / 10])
        parts = 2 * scores["gpt"] / 100, language, scores["match"] / 100, scores["accuracy"]
        scores["final"] = sum(parts) / 5
    return scores


def _behaviour(asked: list[tuple[Node, str]]) -> Scores:
    pairs = [[Behaviour.parse(text, n.question) for text in (said, n.truth)] for n, said in asked]
    rights = [
        (bool(said) and said.steering == true.steering, bool(said) and said.speed == true.speed)  # type: ignore[union-attr]
        for said, true in pairs
        if true
    ]
    return {
        "behavior_accuracy": _mean([all(right) for right in rights]),
        "steering_accuracy": _mean([right[0] for right in rights]),
        "speed_accuracy": _mean([right[1] for right in rights]),
    }


def _motion(asked: list[tuple[Graph, Node, str]], dataset: "NuScenes | None") -> Scores:
    if not asked:
        return dict.fromkeys(("ade", "fde", "collision_rate"))
    paths = [parse_waypoints(said) for *_, said in asked]
    misses = np.full((len(asked), len(TIMES_S)), MISS)
    for row, path, (_, node, _) in zip(misses, paths, asked, strict=True):
        if path is not None:
            row[:] = np.linalg.norm(path - parse_waypoints(node.truth), axis=1)
    graphs, hits = [graph for graph, *_ in asked], []
    if dataset is not None or (graphs[0].origin and Path(graphs[0].origin.data).exists()):
        frames = frames_of(graphs, dataset)
        hits = [1.0 if path is None else _collides(frames, i, path) for i, path in enumerate(paths)]
    return {
        "ade": float(misses.mean()),
        "fde": float(misses[:, -1].mean()),
        "collision_rate": _mean([hit for hit in hits if not np.isnan(hit)]),
    }


def _collides(frames: "NuScenes", i: int, waypoints: np.ndarray) -> float:
    from surround.data.futures import Futures, Scope
    from surround.forecast.planning import collides  # which imports torch

    futures = Futures.of(frames, i, Scope(TIMES_S[-1], DETECTION_CLASSES))
    return float(collides(futures, waypoints[None], TIMES_S)[0]) if futures else np.nan


def _parses(node: Node, said: str) -> bool:
    if node.stage == "motion":
        return parse_waypoints(said) is not None
    if node.stage == "behavior":
        return Behaviour.parse(said, node.question) is not None
    if options := options_of(node.question):
        return said in options
    is_named = node.number == 0 or MATCH in node.metrics
    return bool(_places(said) if is_named and _places(node.truth) else said.strip())


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
