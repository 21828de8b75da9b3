# For `surround fit`: a small model with 0.4 m cells that learns a few frames by heart.
_base_ = ["tiny.py"]

data = dict(train_split="all", labels="scan")
camera_mask = False
augmentation = None
image_size = (96, 256)
model = dict(
    depth_bins=dict(step=0.5),
    lift=dict(stride=1, height_cells=4),
    depth_net=dict(context_channels=16, segment=False),
    temporal=dict(frames=1, channels=32),
    branches=dict(fusion="shared", widths=(48, 64, 96)),
    heads=dict(
        detection=dict(
            tasks=[
                ("car", "truck", "construction_vehicle", "bus", "trailer"),
                ("barrier", "motorcycle", "bicycle", "pedestrian", "traffic_cone"),
            ]
        ),
        sdf=dict(channels=64, hidden=64),
    ),
)
sandwich = dict(voxels=12288)
loss_weights = dict(
    depth=0.1,
    eikonal=1.5,
    occupancy=1.5,
    lovasz=1.5,
    surface=5,
    normal=1,
    inside=0.5,
    outside=1,
    joint=2,
)
train_cfg = dict(max_epochs=300, val_interval=0)
train_dataloader = dict(batch_size=2, cache=True)
optim_wrapper = dict(optimizer=dict(lr=1e-2, weight_decay=0.0))
