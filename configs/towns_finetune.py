# The recipe for a new rig, at the benchmark's size. Give it the old rig's weights as `load_from`.
_base_ = ["towns.py"]

data_root = "data/fisheye"
image_stage = None  # every part learns at once, at the full rate
train_cfg = dict(max_iters=600, val_interval=1000)
optim_wrapper = dict(optimizer=dict(lr=5e-3))
