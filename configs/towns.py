# The full model of the synthetic benchmark: about 20 minutes on one CPU core.
_base_ = ["tiny.py"]

data_root = "data/towns"
grid = dict(x=(-19.2, 19.2, 0.4), y=(-19.2, 19.2, 0.4), z=(-1.0, 3.8, 0.4))
image_size = (96, 256)
model = dict(
    backbone=dict(widths=(16, 32, 48, 80)),
    depth_bins=dict(far=27.0, step=0.5),
    lift=dict(split=2),
    temporal=dict(channels=48),
)
sandwich = dict(points=1024, voxels=1536)
loss_weights = dict(occupancy=12.0, lovasz=5.0)

# Mirroring the street hides which way each lane runs, and headings are then not learnt in time.
augmentation = dict(image=dict(zoom=(1.0, 1.0), turn_deg=0.0), bev=None)
image_stage = dict(length=1.408, lr_mult_after=0.25)
train_cfg = dict(max_iters=2400, val_interval=0, checkpoint_interval=500)
train_dataloader = dict(clip_length=16, interleave=12, scan_points=4096, cache=True)
