"""Others' published results on Occ3D-nuScenes val: cameras only, ResNet-50, 256x704.

They are self-reported, on different hardware, and were not reproduced here.
"""

from typing import NamedTuple

OFFICIAL_FRAMES = {"train": 28130, "val": 6019}


class Published(NamedTuple):
    method: str
    camera_mask: bool
    miou: float | None
    rayiou: float | None
    frames_per_s: float | None
    device: str | None
    source: str


PUBLISHED = (
    Published("BEVDet-Occ, 1 frame", True, 31.60, None, 92.1, "RTX 3090, TensorRT", "FlashOCC"),
    Published("FlashOcc M0, 1 frame", True, 31.95, None, 197.6, "RTX 3090, TensorRT", "FlashOCC"),
    Published("FlashOcc M1, 1 frame", True, 32.08, None, 152.7, "RTX 3090, TensorRT", "FlashOCC"),
    Published("BEVDet-Occ stereo, 2 frames", True, 36.1, None, None, None, "FlashOCC"),
    Published("FlashOcc M2 stereo, 2 frames", True, 37.84, None, None, None, "FlashOCC"),
    Published("FB-OCC, 16 frames", True, 39.1, None, None, None, "FB-BEV"),
    Published("ProtoOcc, 1 frame (?)", True, 39.56, None, 12.83, None, "ProtoOcc"),
    Published("FB-OCC, 16 frames", True, 39.8, None, 10.3, None, "OccStudio"),
    Published("ALOcc-2D-mini, 16 frames", True, 41.4, None, 30.5, None, "ALOcc"),
    Published("BEVDet-Occ, 16 frames", True, 41.9, None, 6.5, None, "OccStudio"),
    Published("FB-OCC + GDFusion", True, 42.1, None, 10.3, None, "OccStudio"),
    Published("BEVDet-Occ + GDFusion", True, 43.6, None, 7.0, None, "OccStudio"),
    Published("ALOcc-2D, 16 frames", True, 44.8, None, 8.2, None, "ALOcc"),
    Published("ProtoOcc, 8 frames (?)", True, 45.02, None, None, None, "ProtoOcc"),
    Published("ALOcc-3D, 16 frames", True, 45.5, None, 6.0, None, "ALOcc"),
    Published("ALOcc-3D + GDFusion", True, 46.5, None, 6.2, None, "OccStudio"),
    Published("Panoptic-FlashOcc tiny, 1 frame", False, 28.83, 34.57, 43.9, "A100", "FlashOCC"),
    Published("Panoptic-FlashOcc, 1 frame", False, 28.91, 34.93, 38.7, "A100", "FlashOCC"),
    Published("BEVDet-Occ, 16 frames", False, 24.3, 35.2, 6.5, None, "OccStudio"),
    Published("Panoptic-FlashOcc, 2 frames", False, 29.57, 35.99, 35.9, "A100", "FlashOCC"),
    Published("SparseOcc v1.1, 8 frames", False, None, 36.8, 17.3, "A100", "SparseOcc"),
    Published("SparseOcc v1.1, 60 epochs", False, None, 37.7, 17.3, "A100", "SparseOcc"),
    Published("OPUS-T, 8 frames (?)", False, 33.2, 38.4, 22.4, None, "OPUS"),
    Published("Panoptic-FlashOcc, 8 frames", False, 31.49, 38.51, 35.6, "A100", "FlashOCC"),
    Published("FB-OCC, 16 frames", False, 31.1, 39.0, 10.3, None, "OccStudio"),
    Published("OPUS-S, 8 frames (?)", False, 34.2, 39.1, 20.7, None, "OPUS"),
    Published("ALOcc-2D-mini, 16 frames", False, 33.4, 39.3, 30.5, None, "ALOcc"),
    Published("OPUS-M, 8 frames (?)", False, 35.6, 40.3, 13.4, None, "OPUS"),
    Published("OPUS-L, 8 frames (?)", False, 36.2, 41.2, 7.2, None, "OPUS"),
    Published("STCOcc, 16 frames (?)", False, None, 41.7, None, None, "STCOcc"),
    Published("SuperOcc-T (?)", False, 36.1, 42.5, 30.3, None, "SuperOcc"),
    Published("SuperOcc-S (?)", False, 36.9, 43.0, 28.2, None, "SuperOcc"),
    Published("ALOcc-2D, 16 frames", False, 37.4, 43.0, 8.2, None, "ALOcc"),
    Published("SuperOcc-M (?)", False, 37.4, 43.6, 18.8, None, "SuperOcc"),
    Published("ALOcc-3D, 16 frames", False, 38.0, 43.7, 6.0, None, "ALOcc"),
    Published("SuperOcc-L (?)", False, 38.1, 44.0, 12.7, None, "SuperOcc"),
    Published("ALOcc-3D + GDFusion", False, 38.4, 44.1, 6.2, None, "OccStudio"),
)
"""`source` names the repository whose README gives the row. (?) marks an unverified mask use."""
