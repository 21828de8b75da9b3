# For `surround demo`: the benchmark's model, made small enough to train in two minutes.
_base_ = ["towns.py"]

image_size = (64, 176)
model = dict(backbone=dict(widths=(16, 32, 48, 64)), branches=dict(fusion="shared"))
image_stage = dict(length=1.6, scan_points=8192)
train_cfg = dict(max_iters=400)
