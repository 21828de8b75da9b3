"""A street as a GLB file. trimesh writes the meshes, and this adds the bodies' motion."""

from functools import partial
from typing import Any

import numpy as np
import trimesh

from surround.geometry import Pose
from surround.geometry.pose import quaternion_from_rotation
from surround.mesh.mesh import Mesh
from surround.mesh.street import Body, Street

GLTF_FROM_KEY = Pose.from_parts([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
"""glTF has y up: our (x, y, z) is its (x, z, -y)."""
LINEAR = np.rint(255 * (np.arange(256) / 255) ** 2.2).astype(np.uint8)
"""glTF's vertex colours are linear, not sRGB."""
MATT = {"pbrMetallicRoughness": {"metallicFactor": 0}}
FLOAT, VERTICES, INDICES = 5126, 34962, 34963

Tree = dict[str, Any]


def encode_glb(classes: dict[str, Mesh], street: Street) -> bytes:
    """A named node for each class and each body. All of the meshes need colours."""
    scene = trimesh.Scene()
    for name, mesh in (classes | {body.name: body.mesh for body in street.bodies}).items():
        assert mesh.colors is not None
        vertices, colors = GLTF_FROM_KEY.apply(mesh.vertices), LINEAR[mesh.colors]
        shape = trimesh.Trimesh(vertices, mesh.faces, vertex_colors=colors, process=False)
        scene.add_geometry(shape, node_name=name, geom_name=name)
    return trimesh.exchange.gltf.export_glb(
        scene,
        include_normals=False,
        buffer_postprocessor=partial(_animate, street),
        tree_postprocessor=_finish,
    )


def _animate(street: Street, buffers: dict[Any, bytes], tree: Tree) -> None:
    def accessor(values: np.ndarray) -> int:
        values, name = values.astype("<f4").reshape(len(values), -1), f"motion {len(buffers)}"
        tree["accessors"][name] = {
            "bufferView": len(buffers),
            "componentType": FLOAT,
            "count": len(values),
            "type": {1: "SCALAR", 3: "VEC3", 4: "VEC4"}[values.shape[1]],
            "min": values.min(axis=0).tolist(),
            "max": values.max(axis=0).tolist(),
        }
        buffers[name] = values.tobytes()
        return len(tree["accessors"]) - 1

    nodes = {node.get("name"): number for number, node in enumerate(tree["nodes"])}
    samplers: list[Tree] = []
    channels: list[Tree] = []
    for body in street.bodies:
        node = tree["nodes"][nodes[body.name]]
        node.pop("matrix", None)
        for path, (seconds, values) in _keyframes(body, street.seconds).items():
            if path != "scale":
                node[path] = values[0].tolist()
            kind = "STEP" if path == "scale" else "LINEAR"
            target = {"node": nodes[body.name], "path": path}
            channels.append({"sampler": len(samplers), "target": target})
            samplers.append(
                {"input": accessor(seconds), "output": accessor(values), "interpolation": kind}
            )
    if channels:
        tree["animations"] = [{"name": "drive", "samplers": samplers, "channels": channels}]


def _keyframes(body: Body, seconds: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """glTF cannot hide a node, so a body has no size before its first frame and after its last."""
    frames, turn = list(body.poses), GLTF_FROM_KEY.matrix
    poses = turn @ np.array(list(body.poses.values())) @ turn.T
    rotations = quaternion_from_rotation(poses[:, :3, :3])[:, [1, 2, 3, 0]]
    flips = np.where(np.vecdot(rotations[1:], rotations[:-1]) < 0, -1, 1)
    rotations[1:] *= flips.cumprod()[:, None]
    changes = np.unique([0, frames[0], min(frames[-1] + 1, len(seconds) - 1)])
    is_shown = (changes >= frames[0]) & (changes <= frames[-1])
    return {
        "translation": (seconds[frames], poses[:, :3, 3]),
        "rotation": (seconds[frames], rotations),
        "scale": (seconds[changes], np.outer(is_shown, np.ones(3))),
    }


def _finish(tree: Tree) -> None:
    """What the Khronos validator asks for besides, and a material: the default one is metal."""
    for mesh in tree.get("meshes", []):
        (primitive,) = mesh["primitives"]
        tree["materials"], primitive["material"] = [MATT], 0
        uses = dict.fromkeys(primitive["attributes"].values(), VERTICES)
        for accessor, use in (uses | {primitive["indices"]: INDICES}).items():
            tree["bufferViews"][tree["accessors"][accessor]["bufferView"]]["target"] = use
    for scene in tree["scenes"]:
        if not scene.get("nodes"):
            scene.pop("nodes", None)
