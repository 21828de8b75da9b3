# DriveLM-Agent: LoRA on a vision-language model, for DriveLM-nuScenes as it is downloaded.
data_root = "data/QA_dataset_nus"
data = dict(train="v1_1_train_nus.json", val=None)

model = dict(
    type="Agent", pretrained="HuggingFaceTB/SmolVLM-256M-Instruct", image_size=512, rank=16
)

optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=3e-4, weight_decay=0.01), clip_grad=dict(max_norm=1.0)
)
param_scheduler = dict(warmup_iters=50)
train_cfg = dict(max_epochs=4)
train_dataloader = dict(batch_size=2)
ema_decay = 0.0
