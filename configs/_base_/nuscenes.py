# nuScenes at 256x704 on Occ3D's grid, with a 24-epoch schedule.
data_root = "data/nuscenes"
data = dict(train_split="train", val_split="val", labels="occ3d")
grid = dict(x=(-40.0, 40.0, 0.4), y=(-40.0, 40.0, 0.4), z=(-1.0, 5.4, 0.4))
image_size = (256, 704)
camera_mask = True
augmentation = dict(
    image=dict(zoom=(0.88, 1.25), flip=0.5, turn_deg=5.4),
    bev=dict(flip=0.5),  # only flips move voxel labels without resampling them
)

seed = 0
train_cfg = dict(max_epochs=24, val_interval=4)
train_dataloader = dict(batch_size=4, num_workers=8)
val_dataloader = dict(num_workers=4)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=2e-4, weight_decay=0.01), clip_grad=dict(max_norm=35.0)
)
auto_scale_lr = dict(base_batch_size=32)
