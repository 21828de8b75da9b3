# SOGDet with ResNet-101 at 512x1408, in bird's-eye cells of 0.4 m.
_base_ = ["sogdet_se_r50.py"]

image_size = (512, 1408)
model = dict(backbone=dict(name="resnet101.a1_in1k"), lift=dict(stride=1))
train_dataloader = dict(batch_size=2)
