# The agent of the reasoning benchmark. One adapter learns every kind of context, on a CPU.
_base_ = ["drivelm.py"]

data_root = "data/questions"
data = dict(train="train.json")
model = dict(cameras=["CAM_FRONT"], image_size=256, max_new_tokens=96, objects=2, layers=16)
context = dict(perception_rate=0.35, ego_rate=0.9, link_rate=0.85, depths=(0.64, 0.07, 0.07, 0.22))

optim_wrapper = dict(optimizer=dict(lr=1e-3, betas=(0.9, 0.99)), lr_mult=dict(motion=5.0))
param_scheduler = dict(warmup_iters=15)
train_cfg = dict(max_iters=350, val_interval=0, checkpoint_interval=25)
train_dataloader = dict(batch_size=4)
