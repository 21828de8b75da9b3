"""Answering graphs: every question whose parents are answered advances in the same pass."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import takewhile

import torch
from torch import Tensor

from surround.vqa.agent import Agent
from surround.vqa.driving import waypoints_text
from surround.vqa.forest import START, Tree
from surround.vqa.graph import Graph, Node

Amend = Callable[[Graph, Node, str], str]


@dataclass(eq=False)
class Talk:
    """One graph on its way to being answered."""

    graph: Graph
    tree: Tree
    order: TopologicalSorter[Node]


@dataclass(eq=False)
class Reply:
    """The `tokens` so far, which end at `slot`, and the `choices` that they can still become.

    Waypoints are read off the slots of `queries` instead, all at once.
    """

    talk: Talk
    node: Node
    slot: int
    choices: list[list[int]] = field(default_factory=list)
    queries: list[int] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)

    def add(self, tokens: list[int]) -> None:
        """Along with whatever all of the remaining choices go on with."""
        said = self.tokens + tokens
        self.choices = [each for each in self.choices if each[: len(said)] == said]
        if self.choices:
            columns = map(set, zip(*self.choices, strict=False))
            said = [token for (token,) in takewhile(lambda each: len(each) == 1, columns)]
        if len(self.choices) != 1:
            self.slot = self.talk.tree.extend(self.slot, said[len(self.tokens) :])
        self.tokens = said


@torch.inference_mode()
def answer(
    agent: Agent,
    graphs: Sequence[Graph],
    known: Mapping[str, str] | None = None,
    amend: Amend = lambda graph, node, text: text,
) -> Iterator[tuple[Graph, Node, str]]:
    """Each answer that is not `known` by its id, as it is finished. Decoding is greedy.

    Children are told what `amend` makes of an answer.
    """
    answers, replies, talks = dict(known or {}), list[Reply](), list[Talk]()
    for graph in graphs:
        if any(graph.id(node) not in answers for node in graph.nodes):
            talks.append(Talk(graph, Tree(agent.see(graph)), TopologicalSorter(graph.parents)))
            talks[-1].order.prepare()
    while replies := replies + [each for talk in talks for each in _begin(agent, talk, answers)]:
        agent.read([talk.tree for talk in talks])
        states = torch.stack([reply.talk.tree.states[reply.slot] for reply in replies])
        logits = agent.model.lm_head(states).float()
        logits[:, agent.model.config.image_token_id] = -torch.inf
        likeliest = logits.argmax(1).tolist()
        for reply, *said in list(zip(replies, logits, likeliest, strict=True)):
            if len(reply.choices) != 1 and not reply.queries:
                reply.add([_next_token(reply, *said)])
            if (text := _finished(agent, reply)) is not None:
                graph, node = reply.talk.graph, reply.node
                answers[graph.id(node)] = amend(graph, node, text)
                reply.talk.order.done(node)
                replies.remove(reply)
                yield graph, node, answers[graph.id(node)]


def _begin(agent: Agent, talk: Talk, answers: Mapping[str, str]) -> Iterator[Reply]:
    graph = talk.graph
    while ready := talk.order.get_ready():
        for node in ready:
            if graph.id(node) in answers:
                talk.order.done(node)
                continue
            context = [answers[graph.id(parent)] for parent in graph.parents[node]]
            slot = talk.tree.extend(START, agent.prompt(graph, node, context))
            if node.stage == "motion" and agent.adapter.motion.is_fitted:
                yield Reply(talk, node, slot, queries=agent.query_motion(talk.tree, slot))
            else:
                (reply := Reply(talk, node, slot, agent.chat.choices(node))).add([])
                yield reply


def _next_token(reply: Reply, logits: Tensor, likeliest: int) -> int:
    allowed = sorted({choice[len(reply.tokens)] for choice in reply.choices})
    return allowed[int(logits[allowed].argmax())] if allowed else likeliest


def _finished(agent: Agent, reply: Reply) -> str | None:
    if reply.queries:
        motion = agent.adapter.motion
        return waypoints_text(motion.decode(motion.choose(reply.talk.tree.at(reply.queries))))
    is_long = len(reply.tokens) >= agent.settings.max_new_tokens and not reply.choices
    is_over = is_long or reply.tokens[-1] == agent.chat.stop
    return agent.chat.answer(reply.node, reply.tokens) if is_over else None
