"""A question and its context as the tokens of a chat."""

import re
from collections.abc import Sequence
from typing import Any

from surround.errors import InputError
from surround.vqa.driving import (
    BEHAVIOUR_QUESTION,
    BEHAVIOURS,
    in_words,
    options_of,
    state_text,
    without_options,
)
from surround.vqa.graph import KEY_OBJECTS, Graph, Node


class Chat:
    """For an Idefics3 `processor`. Parents are earlier turns, and the first turn has the images.

    DriveLM's training files have no multiple choice, so its options are replies and not prompt.
    """

    def __init__(self, processor: Any, max_length: int) -> None:
        self.processor, self.tokenizer, self.max_length = processor, processor.tokenizer, max_length
        self.stop = self.tokenizer.convert_tokens_to_ids(processor.end_of_utterance_token)
        self._special = re.compile("|".join(map(re.escape, self.tokenizer.get_added_vocab())))

    def prompt(
        self, graph: Graph, node: Node, answers: Sequence[str], pictures: Sequence[int]
    ) -> list[int]:
        """`answers` are the parents', and `pictures` counts each image's tokens."""
        texts = [
            text
            for parent, answer in zip(graph.parents[node], answers, strict=True)
            for text in (_asked(graph, parent), in_words(answer, parent.question))
        ] + [_asked(graph, node)]
        texts[0] = graph.notes + texts[0]
        messages: list[dict[str, Any]] = [
            dict(
                role=("user", "assistant")[n % 2], content=[dict(type="text", text=self._plain(t))]
            )
            for n, t in enumerate(texts)
        ]
        messages[0]["content"][:0] = [dict(type="image")] * len(pictures)
        own = self.processor
        first, *rest = own.apply_chat_template(messages, add_generation_prompt=True).split(
            own.image_token
        )
        for count, after in zip(pictures, rest, strict=True):
            edge = own.fake_image_token
            first += edge + own.global_image_tag + count * own.image_token + edge + after
        if len(tokens := self._tokens(first)) > self.max_length:
            raise InputError(
                f"question '{graph.id(node)}' and its context come to {len(tokens):,} tokens, and "
                f"the model has room for {self.max_length:,}"
            )
        return tokens

    def reply(self, answer: str) -> list[int]:
        return [*self._tokens(f" {self._plain(answer)}"), self.stop]

    def choices(self, node: Node) -> list[list[int]]:
        """The only replies that make sense, or none if any may."""
        is_behaviour = node.question == BEHAVIOUR_QUESTION
        closed = BEHAVIOURS if is_behaviour else options_of(node.question).values()
        return [self.reply(choice) for choice in dict.fromkeys(map(str, closed))]

    def answer(self, node: Node, reply: list[int]) -> str:
        """The letter of the option that it is, or else its text."""
        letters = (
            key for key, own in options_of(node.question).items() if self.reply(own) == reply
        )
        return next(letters, self.text(reply))

    def text(self, reply: list[int]) -> str:
        return str(self.tokenizer.decode(reply, skip_special_tokens=True)).strip()

    def _plain(self, text: str) -> str:
        """So that nothing in it is read as an image or as the end of a turn."""
        return self._special.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)

    def _tokens(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)


def _asked(graph: Graph, node: Node) -> str:
    """A question about the scene comes right after the ego's state, however long the chat."""
    is_about_objects = node.objects or node.question.startswith(KEY_OBJECTS)
    state = state_text(graph.ego) if graph.ego and not is_about_objects else ""
    return state + without_options(node.question)
