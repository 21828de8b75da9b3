"""Whether two images agree on the colour of what both show."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import map_coordinates

from surround.classes import FREE
from surround.layout.view import LayoutView
from surround.metrics.tally import Tally
from surround.report import Scores

Pair = tuple[int, int, np.ndarray]
"""An image, another that it is compared with, and `places_in` that one."""


def overlaps(views: Sequence[LayoutView], earlier: Sequence[LayoutView]) -> dict[str, list[Pair]]:
    """Each two cameras, and each camera with itself a frame before. Those images come second."""
    before = {view.camera.name: j for j, view in enumerate(earlier, len(views))}
    both, indices = [*views, *earlier], range(len(views))
    pairs = {
        "cross_view": [(i, j) for j in indices for i in range(j) if _may_overlap(both[i], both[j])],
        "cross_frame": [(i, before[n]) for i in indices if (n := views[i].camera.name) in before],
    }
    return {
        kind: [(i, j, _on_mesh(both[i], both[j])) for i, j in each] for kind, each in pairs.items()
    }


class ConsistencyScorer(Tally):
    def update(self, images: Sequence[np.ndarray], pairs: Sequence[Pair]) -> None:
        """The images are of their layouts' size."""
        ours, theirs = [np.zeros((0, 3))], [np.zeros((0, 3))]
        for i, j, places in pairs:
            seen = np.isfinite(places[..., 0])
            at, planes = places[seen].T[::-1], np.moveaxis(images[j], 2, 0)
            ours.append(images[i][seen])
            theirs.append(
                np.stack([map_coordinates(p, at, float, 1, "nearest") for p in planes], 1)
            )
        a, b = np.concatenate(ours), np.concatenate(theirs)
        unrelated = np.random.default_rng(0).permutation(b)
        errors = dict(error=np.abs(a - b).sum(), chance=np.abs(a - unrelated).sum())
        self.add(values=a.size, **{name: float(value) for name, value in errors.items()})

    def compute(self) -> Scores:
        """`error` is in levels of 255. A dull image lowers that, but not the `relative` error."""
        error, chance, values = (self.sums[name] for name in ("error", "chance", "values"))
        return {
            "error": float(error / values) if values else None,
            "relative": float(error / chance) if chance else None,
        }


def _on_mesh(view: LayoutView, other: LayoutView) -> np.ndarray:
    return np.where(view.semantics[..., None] == FREE, np.nan, view.places_in(other))


def _may_overlap(a: LayoutView, b: LayoutView) -> bool:
    """A quick look, along every fourth pixel's ray."""
    small = a.camera.resized(a.camera.height // 4 + 1, a.camera.width // 4 + 1)
    pixels = np.indices((small.width, small.height)).reshape(2, -1).T
    return any(b.camera.sees(small.lift(pixels, np.array([far]))).any() for far in (3.0, 100.0))
