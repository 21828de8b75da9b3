"""A frame's graph of questions, against asking them one at a time."""

from collections.abc import Iterator
from graphlib import TopologicalSorter

import torch

from surround.bench.drives import drive
from surround.bench.timing import Bench, Row, race
from surround.vqa import STAGES, forest
from surround.vqa.agent import Agent
from surround.vqa.answering import answer
from surround.vqa.graph import Graph
from surround.vqa.objects import key_objects
from surround.vqa.rules import open_graph
from surround.vqa.runs import load_agent

QUICK = {"model": dict(image_size=64, max_new_tokens=2, cameras=["CAM_FRONT"])}
USUAL = {"model": dict(max_new_tokens=24, cameras=["CAM_FRONT"])}


def rows(bench: Bench) -> Iterator[Row]:
    agent = load_agent("drivelm", QUICK if bench.quick else USUAL)
    with drive(1, quick=True, image_size=(225, 400)) as scene:
        objects = key_objects(scene.boxes(0), scene.cameras(0), 0 if bench.quick else 3)  # type: ignore[arg-type]
        graph = open_graph(scene, 0, objects).only(STAGES[: 1 if bench.quick else 3])
        for device in bench.devices:
            agent.to(device)
            yield race(
                f"graph of {len(graph.nodes)} questions, SmolVLM-256M, one image",
                lambda: list(answer(agent, [graph])),
                "transformers' generate, one at a time",
                lambda: one_at_a_time(agent, graph),
                bench.repeats(2),
                device,
            )


def one_at_a_time(agent: Agent, graph: Graph) -> dict[str, str]:
    """The same prompts, as transformers itself would answer them."""
    model, pixels, answers = agent.model, agent.pixels(graph), dict[str, str]()
    model.set_attn_implementation({"text_config": "sdpa"})
    for node in TopologicalSorter(graph.parents).static_order():
        prompt = agent.prompt(graph, node, [answers[graph.id(p)] for p in graph.parents[node]])
        tokens = torch.tensor([prompt], device=model.device)
        said = model.generate(
            input_ids=tokens,
            attention_mask=torch.ones_like(tokens),
            pixel_values=pixels,
            do_sample=False,
            max_new_tokens=agent.settings.max_new_tokens,
            eos_token_id=agent.chat.stop,
        )
        answers[graph.id(node)] = agent.chat.text(said[0, len(prompt) :].tolist())
    model.set_attn_implementation({"text_config": forest.ATTENTION})
    return answers
