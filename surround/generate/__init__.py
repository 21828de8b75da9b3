"""DrivingDiffusion: images from layouts, across cameras and through time."""
