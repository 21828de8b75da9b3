import json

import pytest
import torch

from surround.bench.timing import peak_mb
from surround.cli.bench import GROUPS

FRAMES = []
predict = FRAMES.append


def bev_pool(depth, features, points, pixels, cells, shape, starts, lengths):
    """With the arguments of BEVPoolv2, and like it, taking each interval's cell from its start."""
    owners = cells[starts].repeat_interleave(lengths).long()
    lifted = depth.flatten()[points, None] * features.flatten(0, -2)[pixels]
    pooled = features.new_zeros(shape).flatten(0, -2).index_add(0, owners, lifted)
    return pooled.view(shape).movedim(-1, 1).contiguous()


def doubled(*arguments):
    return 2 * bev_pool(*arguments)


def test_bench_writes_its_rows(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("surround.geometry.lens.STEPS", 1)  # tracing them is most of an export
    outsiders = (
        "--against",
        f"pooling={__name__}:bev_pool",
        "--against",
        f"predictor={__name__}:predict",
    )
    cli(
        "bench",
        "--quick",
        "--device",
        "cpu",
        "--only",
        *GROUPS,
        *outsiders,
        "--json",
        tmp_path / "rows.json",
    )
    rows = json.loads((tmp_path / "rows.json").read_text())
    kinds = (
        "pooling trilinear sandwich occupancy cross-entropy casting warping decoding a loader "
        "predictor training surround mIoU RayIoU mAP labels SDF six mesh layout sampling "
        "first later video ONNX forecast graph"
    )
    assert {row["name"].split()[0].rstrip(",") for row in rows} == set(kinds.split())
    assert all({"device", "ours_ms", "baseline", "baseline_ms"} <= set(row) for row in rows)
    assert {f"{__name__}:bev_pool, float32", f"{__name__}:predict"} < {
        row["baseline"] for row in rows
    }
    poses = [frame.cameras[0].key_from_cam.matrix for frame in FRAMES]
    assert (poses[0] != poses[1]).any()


@pytest.mark.parametrize(
    ("against", "cause"),
    [
        ("mesh=os:getcwd", "start with pooling or predictor"),
        ("pooling=no_such_module:pool", "PYTHONPATH"),
        (f"pooling={__name__}:doubled", "does not give the sums"),
    ],
)
def test_an_outsider_that_is_missing_or_wrong_is_refused(refused, against, cause):
    assert cause in refused("bench", "--quick", "--only", "pooling", "--against", against)


def test_peak_memory_counts_what_is_held_at_once():
    def work():
        for _ in range(3):
            torch.ones(10**6).neg()

    assert peak_mb(work, "cpu") == pytest.approx(8, abs=0.1)
