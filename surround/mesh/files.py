"""GLB, PLY and OBJ files, and the tracks beside them."""

from pathlib import Path

import numpy as np
import trimesh

from surround.classes import FREE, OCCUPANCY_CLASSES, OTHERS, PALETTE
from surround.errors import InputError
from surround.files import atomic_path, reading, write_json
from surround.geometry.pose import quaternion_from_rotation
from surround.mesh.gltf import GLTF_FROM_KEY, encode_glb
from surround.mesh.mesh import Mesh
from surround.mesh.street import Street

SUFFIXES = (".glb", ".ply", ".obj")
TRACKS_VERSION = 1
COLORS = np.array(PALETTE, np.uint8)


def require_mesh_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: a mesh file's name ends in {', '.join(SUFFIXES)}")


def tracks_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def save_street(path: Path, street: Street) -> None:
    """Only GLB holds the bodies as well. A street with time gets its tracks beside it."""
    require_mesh_suffix(path)
    encode = {".glb": _glb, ".ply": _ply, ".obj": _obj}[path.suffix.lower()]
    with atomic_path(path) as draft:
        draft.write_bytes(encode(street))
        if len(street.times_us):
            write_json(tracks_path(path), _tracks(street))


def load_mesh(path: Path) -> Mesh:
    """The part of one of our files that stands still, z up. Any other file's is all `others`."""
    require_mesh_suffix(path)
    with reading(path, "mesh", Exception), path.open("rb") as file:
        kind, parts = path.suffix.lower()[1:], []
        alone = trimesh.resolvers.ZipResolver({})  # so that it opens no other file
        scene = trimesh.load_scene(
            file, kind, alone, process=False, split_objects=True, group_material=False
        )
        names = {node: scene.graph[node][1] for node in scene.graph.nodes_geometry}
        ours = {node: name for node, name in names.items() if name in OCCUPANCY_CLASSES[:FREE]}
        for node, name in (ours or names).items():
            if isinstance(found := scene.geometry[name], trimesh.Trimesh):
                vertices = trimesh.transform_points(found.vertices, scene.graph[node][0])
                label = OCCUPANCY_CLASSES.index(name) if ours else OTHERS
                labels = _ply_labels(found, label).clip(0, FREE - 1).astype(np.uint8)
                parts.append(Mesh.checked(vertices, np.asarray(found.faces), labels))
    mesh = Mesh.join(parts)
    return mesh.transformed(GLTF_FROM_KEY.inverse()) if kind == "glb" else mesh


def _ply_labels(mesh: trimesh.Trimesh, default: int) -> np.ndarray:
    try:
        return np.ravel(mesh.metadata["_ply_raw"]["vertex"]["data"]["label"])
    except (KeyError, ValueError):
        return np.full(len(mesh.vertices), default)


def _by_class(mesh: Mesh) -> dict[str, Mesh]:
    return {
        OCCUPANCY_CLASSES[label]: _colored(part, np.full(len(part.labels), label))
        for label, part in mesh.by_class().items()
    }


def _colored(mesh: Mesh, labels: np.ndarray) -> Mesh:
    colors = COLORS[labels] if mesh.colors is None else mesh.colors
    return Mesh(mesh.vertices, mesh.faces, mesh.labels, colors)


def _as_trimesh(mesh: Mesh) -> trimesh.Trimesh:
    return trimesh.Trimesh(mesh.vertices, mesh.faces, vertex_colors=mesh.colors, process=False)


def _glb(street: Street) -> bytes:
    return encode_glb(_by_class(street.still), street.map(lambda mesh: _colored(mesh, mesh.labels)))


def _ply(street: Street) -> bytes:
    whole = _as_trimesh(_colored(street.still, street.still.labels))
    whole.vertex_attributes["label"] = street.still.labels.astype(np.uint8)
    return trimesh.exchange.ply.export_ply(whole, vertex_normal=False)


def _obj(street: Street) -> bytes:
    scene = trimesh.Scene()
    for name, part in _by_class(street.still).items():
        (shape := _as_trimesh(part)).metadata["name"] = name
        scene.add_geometry(shape, geom_name=name)
    options = dict(include_normals=False, include_texture=False, header=None, digits=4)
    return trimesh.exchange.obj.export_obj(scene, **options).encode() if scene.geometry else b""


def _tracks(street: Street) -> dict[str, object]:
    def poses(matrices: np.ndarray) -> dict[str, list]:
        rotations = quaternion_from_rotation(matrices[:, :3, :3]).round(6).tolist()
        return {"translation": matrices[:, :3, 3].round(4).tolist(), "rotation": rotations}

    return {
        "format_version": TRACKS_VERSION,
        "frame": "world axes with z up, in metres from world_origin; rotations are w, x, y, z",
        "world_origin": street.origin.tolist(),
        "timestamps_us": street.times_us.tolist(),
        "ego": poses(street.ego),
        "objects": [
            {
                "name": body.name,
                "class": OCCUPANCY_CLASSES[body.label],
                "length_width_height": body.size.round(4).tolist(),
                "frames": list(body.poses),
                **poses(np.array(list(body.poses.values()))),
            }
            for body in street.bodies
        ],
    }
