"""Text encoders: from N strings to [N, length, channels]."""

import itertools
import re
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from surround.engine.parts import PARTS
from surround.engine.settings import PositiveInt
from surround.errors import InputError

TOKENIZER_BYTES = 2**22


@PARTS.register_module()
class Words(nn.Module):
    """Learns a vector for each word and each pair of words, by their hashes. It needs no files."""

    def __init__(
        self, channels: PositiveInt, length: PositiveInt = 24, buckets: PositiveInt = 2048
    ) -> None:
        super().__init__()
        self.channels, self.length = channels, length
        self.table = nn.Parameter(torch.randn(buckets * channels) / 2)  # flat, so Muon leaves it

    def forward(self, texts: Sequence[str]) -> Tensor:
        table = self.table.view(-1, self.channels)
        rows = []
        for text in texts:
            words = (re.findall(r"\w+", text.lower()) + [""] * self.length)[: self.length]
            terms = (
                (word, f"{before} {word}") for before, word in itertools.pairwise(["", *words])
            )
            rows.append(
                [[zlib.crc32(term.encode()) % len(table) for term in pair] for pair in terms]
            )
        return table[torch.tensor(rows, device=table.device)].sum(2)


@PARTS.register_module()
class Clip(nn.Module):
    """transformers' `CLIPTextModel` with these `options`. It is never trained.

    Its tokenizer's JSON is one of its tensors, so that stored weights need no other file.
    """

    vocabulary: Tensor

    def __init__(self, options: dict[str, Any]) -> None:
        from transformers import CLIPTextConfig, CLIPTextModel

        super().__init__()
        self.clip = CLIPTextModel(CLIPTextConfig(**options)).requires_grad_(False)
        self.channels = self.clip.config.hidden_size
        self.register_buffer("vocabulary", torch.zeros(TOKENIZER_BYTES, dtype=torch.uint8))
        self._tokenizer: Any = None

    def keep_tokenizer(self, tokenizer: Any) -> None:
        backend, length = tokenizer.backend_tokenizer, self.clip.config.max_position_embeddings
        backend.enable_truncation(length)
        backend.enable_padding(
            pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token, length=length
        )
        if len(text := backend.to_str().encode()) > TOKENIZER_BYTES:
            raise InputError(f"a tokenizer is at most {TOKENIZER_BYTES:,} bytes, not {len(text):,}")
        self.vocabulary.copy_(
            torch.frombuffer(bytearray(text.ljust(TOKENIZER_BYTES)), dtype=torch.uint8)
        )
        self._tokenizer = None

    def forward(self, texts: Sequence[str]) -> Tensor:
        from tokenizers import Tokenizer

        if self._tokenizer is None:
            if not self.vocabulary[0]:
                raise InputError("Clip has no tokenizer: set model.pretrained, or load_from")
            self._tokenizer = Tokenizer.from_buffer(self.vocabulary.cpu().numpy().tobytes())
        ids = [encoding.ids for encoding in self._tokenizer.encode_batch(list(texts))]
        return self.clip(torch.tensor(ids, device=self.vocabulary.device)).last_hidden_state
