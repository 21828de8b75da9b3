augmentation = dict(
    bev=dict(flip=0.5),
    image=dict(flip=0.5, turn_deg=5.4, zoom=(
        0.88,
        1.25,
    )))
auto_scale_lr = dict(base_batch_size=1)
camera_mask = True
data = dict(labels='occ3d', train_split='train', val_split='val')
data_root = 'data'
grid = dict(
    x=(
        0.0,
        12.8,
        0.8,
    ), y=(
        -6.4,
        6.4,
        0.8,
    ), z=(
        -1.2,
        2.0,
        0.8,
    ))
image_size = (
    32,
    64,
)
model = dict(
    backbone=dict(type='SlimBackbone', widths=(
        4,
        4,
        4,
        4,
    )),
    branches=dict(blocks=1, channels=4, type='Branches', widths=(
        4,
        4,
        4,
    )),
    depth_bins=dict(far=13.0, near=1.0, step=1.0),
    depth_net=dict(
        blocks=1,
        channels=4,
        context_channels=4,
        dilations=(),
        ground_cues=True,
        refine=False,
        segment=True,
        type='DepthNet'),
    heads=dict(
        detection=dict(
            channels=4,
            follow=4,
            max_boxes=3,
            min_score=0.0,
            type='CenterHead'),
        forecast=dict(channels=4, hidden=8, offsets=4, type='ForecastHead'),
        occupancy=dict(channels=4, type='OccupancyHead'),
        sdf=dict(
            channels=4, hidden=8, octaves=2, type='SdfHead',
            voxel_channels=4)),
    lift=dict(by_distance=True, height_cells=1, stride=1, type='LiftSplat'),
    neck=dict(channels=4, type='FpnNeck'),
    temporal=dict(blocks=0, channels=4, frames=2, type='TemporalFusion'),
    type='Perceiver')
optim_wrapper = dict(
    clip_grad=dict(max_norm=35.0),
    optimizer=dict(lr=0.01, type='Muon', weight_decay=0.1))
queries = dict(count=32, spacing=1.6)
sandwich = dict(points=64, voxels=64)
seed = 0
train_cfg = dict(
    checkpoint_interval=100, max_epochs=4, max_iters=60, val_interval=0)
train_dataloader = dict(batch_size=1, num_workers=0)
val_dataloader = dict(num_workers=0)
