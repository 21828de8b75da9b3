"""BLEU, ROUGE-L and CIDEr-D against one reference each, as the COCO caption scorers define them."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from surround.metrics.treebank import words
from surround.report import Scores

ORDERS = (1, 2, 3, 4)
KEYS = (*(f"bleu_{n}" for n in ORDERS), "rouge_l", "cider")
TINY, SMALL = 1e-15, 1e-9
"""What BLEU adds to its matches and to its totals."""
ROUGE_BETA, CIDER_SIGMA = 1.2, 6.0

Pair = tuple[list[str], list[str]]


def language_scores(texts: Sequence[tuple[str, str]]) -> Scores:
    """Of answers paired with their references. None without any."""
    if not (pairs := [(words(said), words(true)) for said, true in texts]):
        return dict.fromkeys(KEYS)
    scores = *bleu(pairs), fmean(rouge_l(*pair) for pair in pairs), cider(pairs)
    return dict(zip(KEYS, scores, strict=True))


def bleu(pairs: Sequence[Pair]) -> list[float]:
    """Over the whole corpus."""
    said_length, true_length = (sum(map(len, side)) for side in zip(*pairs, strict=True))
    brevity = math.exp(min(1 - (true_length + SMALL) / (said_length + TINY), 0))
    precisions = [
        (sum((_grams(said, n) & _grams(true, n)).total() for said, true in pairs) + TINY)
        / (sum(max(len(said) - n + 1, 0) for said, _ in pairs) + SMALL)
        for n in ORDERS
    ]
    return [brevity * math.prod(precisions[:n]) ** (1 / n) for n in ORDERS]


def rouge_l(said: list[str], true: list[str]) -> float:
    said, true = said or [""], true or [""]
    lengths = [0] * (len(true) + 1)  # of the longest common subsequence with each prefix
    for word in said:
        before = lengths.copy()
        for j, other in enumerate(true):
            lengths[j + 1] = before[j] + 1 if word == other else max(before[j + 1], lengths[j])
    return (1 + ROUGE_BETA**2) * lengths[-1] / (len(said) + ROUGE_BETA**2 * len(true))


def cider(pairs: Sequence[Pair]) -> float:
    """A phrase weighs more the fewer of these references hold it."""
    holders = Counter(gram for _, true in pairs for n in ORDERS for gram in _grams(true, n))

    def weighted(text: list[str], n: int) -> dict[tuple[str, ...], float]:
        counts = _grams(text, n).items()
        return {
            gram: count * math.log(len(pairs) / max(holders[gram], 1)) for gram, count in counts
        }

    def similarity(said: list[str], true: list[str], n: int) -> float:
        ours, theirs = weighted(said, n), weighted(true, n)
        shared = sum(min(ours.get(gram, 0), weight) * weight for gram, weight in theirs.items())
        longer = max(len(said), 1) - max(len(true), 1)
        norm = math.hypot(*ours.values()) * math.hypot(*theirs.values())
        return shared / (norm or 1) * math.exp(-0.5 * (longer / CIDER_SIGMA) ** 2)

    return 10 * fmean(similarity(*pair, n) for pair in pairs for n in ORDERS)


def _grams(text: list[str], n: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(text[start:] for start in range(n)), strict=False))
