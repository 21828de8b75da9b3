# DrivingDiffusion-Future: later frames from one frame and words.
_base_ = ["drivingdiffusion_video.py"]

model = dict(future=dict(channels=96))
