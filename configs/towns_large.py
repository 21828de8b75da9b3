# The full model of the synthetic benchmark's GPU tier, on Occ3D's grid. It downloads nothing.
_base_ = ["towns.py"]

grid = dict(x=(-40.0, 40.0, 0.4), y=(-40.0, 40.0, 0.4), z=(-1.0, 5.4, 0.4))
image_size = (160, 400)
model = dict(
    backbone=dict(widths=(32, 64, 128, 256), blocks=2),
    neck=dict(channels=128),
    depth_bins=dict(far=57.0),
    depth_net=dict(channels=128, context_channels=32, blocks=2),
    temporal=dict(channels=96, frames=3),
    branches=dict(widths=(96, 128, 192), channels=96, blocks=2),
    heads=dict(
        detection=dict(channels=48, follow=128),
        occupancy=dict(channels=96),
        sdf=dict(channels=64, voxel_channels=16, hidden=64),
    ),
)
sandwich = dict(points=8192, voxels=12288)

image_stage = dict(length=1.0, batch_size=8)
train_cfg = dict(max_iters=4000)
train_dataloader = dict(batch_size=4, interleave=4, num_workers=14, scan_points=8192, cache=False)
val_dataloader = dict(num_workers=2)
optim_wrapper = dict(optimizer=dict(lr=5e-3))
