# DrivingDiffusion's multi-view generator, from Stable Diffusion 1.4.
data_root = "data/nuscenes"
image_size = (256, 704)
model = dict(
    type="Generator",
    pretrained="CompVis/stable-diffusion-v1-4",
    unet=dict(),  # diffusers' defaults are Stable Diffusion 1's
    codec=dict(
        type="Vae",
        options=dict(
            down_block_types=["DownEncoderBlock2D"] * 4,
            up_block_types=["UpDecoderBlock2D"] * 4,
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
        ),
    ),
    text=dict(
        type="Clip", options=dict(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    ),
    scheduler=dict(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        clip_sample=False,
        steps_offset=1,
    ),
)
sampling = dict(steps=20, guidance=2.0)

train_cfg = dict(max_epochs=24, checkpoint_interval=2000)
train_dataloader = dict(batch_size=1, num_workers=8)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=1e-4, weight_decay=0.01),
    lr_mult=dict(unet=0.3),
    clip_grad=dict(max_norm=1.0),
)
auto_scale_lr = dict(base_batch_size=8)
