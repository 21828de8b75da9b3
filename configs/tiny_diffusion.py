# A multi-view generator of pixels, which trains from nothing on synthetic towns on a CPU.
data_root = "data/towns"
image_size = (96, 256)
model = dict(
    type="Generator",
    codec=dict(type="Patches", stride=4),
    text=dict(type="Words", channels=32),
    unet=dict(
        block_out_channels=(48, 64, 96),
        down_block_types=("DownBlock2D", "DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        attention_head_dim=2,  # in this class of diffusers', the number of heads
        norm_num_groups=4,
    ),
    scheduler=dict(beta_schedule="squaredcos_cap_v2", prediction_type="sample"),
    noise_scale=8.0,
    brush=16,
)
sampling = dict(steps=4)
uneven = 0.5
loss_weights = dict(objects=5.0, consistency=0.0005)

train_cfg = dict(max_iters=1400, val_interval=100)
param_scheduler = dict(warmup_iters=50)
optim_wrapper = dict(
    optimizer=dict(type="Muon", lr=1.2e-2, weight_decay=0.05), clip_grad=dict(max_norm=1.0)
)
ema_decay = 0.99
