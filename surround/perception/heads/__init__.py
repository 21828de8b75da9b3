"""What the model says, from bird's-eye features: boxes, voxels, fields and futures."""

from surround.perception.heads.detection import CenterHead
from surround.perception.heads.forecast import ForecastHead
from surround.perception.heads.occupancy import OccupancyHead
from surround.perception.heads.sdf import SdfHead

__all__ = ["CenterHead", "ForecastHead", "OccupancyHead", "SdfHead"]
