"""Triangle meshes with a class at every vertex: extraction, ray casting and files."""

from surround.mesh.extract import (
    mesh_from_boxes,
    mesh_from_distances,
    mesh_from_sdf,
    mesh_from_voxels,
)
from surround.mesh.mesh import Mesh

__all__ = ["Mesh", "mesh_from_boxes", "mesh_from_distances", "mesh_from_sdf", "mesh_from_voxels"]
