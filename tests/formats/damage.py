"""Strategies that damage a file: as bytes, and where it has them, as values or arrays."""

import io
import json

import numpy as np
import safetensors
import safetensors.torch
import torch
import yaml
from hypothesis import strategies as st

EDGES = [0, -1, 1, 7, 255, 2**31, 2**63, 10**30, 0.0, 1e-30, 1e300, float("nan"), float("inf")]
WORDS = ["", " ", "0", "a", "..", "/", "a/b", "\0", "é\n", "<c1,CAM_FRONT,1,2>", "x" * 300]
VALUES = st.recursive(
    st.none() | st.booleans() | st.sampled_from(EDGES) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(WORDS), inner),
    max_leaves=4,
)
ARRAY_CHANGES = [
    lambda array: array.ravel(),
    lambda array: array[None],
    lambda array: array.T,
    lambda array: array.ravel()[:0],
    lambda array: np.atleast_1d(array)[:-1],
    lambda array: np.array(3),
    lambda array: array.astype(str),
    lambda array: array.astype(object),
    lambda array: np.zeros(array.shape, [("a", "u1"), ("b", "f4")]),
    *(
        lambda array, value=value: np.full(array.shape, value)
        for value in (0, -1, 0.5, 10**12, np.nan, np.inf, True, 1j)
    ),
]


@st.composite
def as_bytes(draw, content):
    """Cut short, or with a few bytes replaced, dropped or added. Headers are at either end."""
    last = len(content) - 1
    near = st.integers(0, min(last, 200))
    at = draw(st.integers(0, last) | near | near.map(lambda n: last - n))
    new = draw(st.binary(max_size=4) | st.sampled_from([b"\xff" * 4, b"\n", b"-", b"9" * 20]))
    return content[:at] + new + content[at + draw(st.sampled_from([0, len(new), 4, last])) :]


@st.composite
def in_tree(draw, tree):
    """With one value replaced, removed or repeated."""
    keys = list(tree) if isinstance(tree, dict) else range(len(tree))
    key, changed = draw(st.sampled_from(keys)), type(tree)(tree)
    if type(tree[key]) in (dict, list) and tree[key] and draw(st.integers(0, 5)):
        changed[key] = draw(in_tree(tree[key]))
    elif (choice := draw(st.integers(0, 5))) == 4:
        del changed[key]
    else:
        changed[key] = tree[draw(st.sampled_from(keys))] if choice == 5 else draw(VALUES)
    return changed


@st.composite
def in_arrays(draw, arrays):
    name = draw(st.sampled_from(sorted(arrays)))
    others = {key: array for key, array in arrays.items() if key != name}
    change = draw(st.sampled_from([None, *ARRAY_CHANGES]))
    return others | ({name: change(arrays[name])} if change else {})


def _saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def damaged(path):
    content = path.read_bytes()
    match path.suffix:
        case ".json":
            values = in_tree(json.loads(content)).map(lambda tree: json.dumps(tree).encode())
        case ".yaml":
            values = in_tree(yaml.safe_load(content)).map(lambda tree: yaml.dump(tree).encode())
        case ".npz":
            values = in_arrays(dict(np.load(path))).map(
                lambda arrays: _saved(lambda file: np.savez(file, **arrays))
            )
        case ".npy":
            values = st.sampled_from(ARRAY_CHANGES).map(
                lambda change: _saved(lambda f: np.save(f, change(np.load(io.BytesIO(content)))))
            )
        case ".ckpt":
            values = in_tree(torch.load(path)).map(
                lambda tree: _saved(lambda file: torch.save(tree, file))
            )
        case ".safetensors":
            tensors = safetensors.torch.load(content)
            header = safetensors.safe_open(path, "pt").metadata()
            values = in_tree(json.loads(header["config"])).map(
                lambda tree: safetensors.torch.save(tensors, header | {"config": json.dumps(tree)})
            )
        case _:
            values = st.nothing()
    return values | as_bytes(content)
