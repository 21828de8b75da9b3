# Every head at a size that trains on a CPU. It downloads nothing.
_base_ = ["_base_/nuscenes.py"]

image_size = (64, 176)
model = dict(
    type="Perceiver",
    backbone=dict(type="SlimBackbone", widths=(16, 32, 48, 64)),
    neck=dict(type="FpnNeck", channels=48),
    depth_bins=dict(near=1.0, far=45.0, step=1.0),
    depth_net=dict(
        type="DepthNet",
        channels=48,
        context_channels=24,
        blocks=1,
        dilations=(),
        refine=False,
        segment=True,
        ground_cues=True,
    ),
    lift=dict(type="LiftSplat", stride=2, height_cells=4, by_distance=True),
    temporal=dict(type="TemporalFusion", channels=32, frames=2, blocks=0),
    branches=dict(type="Branches", widths=(32, 48, 64), channels=32, blocks=1),
    heads=dict(
        detection=dict(type="CenterHead", channels=16, follow=48),
        occupancy=dict(type="OccupancyHead", channels=32),
        sdf=dict(type="SdfHead", channels=32, voxel_channels=8, hidden=48, octaves=2),
    ),
)
sandwich = dict(points=4096, voxels=6144)

train_cfg = dict(max_epochs=4, checkpoint_interval=100)
train_dataloader = dict(batch_size=1, num_workers=0)
val_dataloader = dict(num_workers=0)
optim_wrapper = dict(optimizer=dict(type="Muon", lr=1e-2, weight_decay=0.1))
auto_scale_lr = dict(base_batch_size=1)
