# The ResNet-50 trunk, without heads. Its bird's-eye grid reaches 51.2 m in cells of 0.8 m.
model = dict(
    type="Perceiver",
    backbone=dict(type="TimmBackbone", name="resnet50.a1_in1k", pretrained=True),
    neck=dict(type="FpnNeck", channels=512),
    depth_bins=dict(near=1.0, far=60.0, step=0.5),
    depth_net=dict(type="DepthNet", channels=512, context_channels=64),
    lift=dict(type="LiftSplat", stride=2, margin=11.2),
    temporal=dict(type="TemporalFusion", channels=64, frames=2),
    branches=dict(type="Branches", widths=(128, 256, 512), channels=256),
)
