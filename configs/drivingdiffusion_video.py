# DrivingDiffusion's temporal generator, which extends one camera's key frame.
_base_ = ["drivingdiffusion.py"]

model = dict(axis="time", frames=6)
