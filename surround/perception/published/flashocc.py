"""Where each tensor of FlashOcc M0 goes."""

import itertools

from surround.perception.published.transfer import Transfer


def fill(move: Transfer) -> None:
    move.resnet("img_backbone")
    for n in range(2):
        move.layer(f"neck.laterals.{n}", f"img_neck.lateral_convs.{n}.conv")
    move.layer("neck.smooth", "img_neck.fpn_convs.0.conv")
    move.layer("depth_net.both", "img_view_transformer.depth_net")
    for stage, n in itertools.product(range(3), range(2)):
        theirs = f"img_bev_encoder_backbone.layers.{stage}.{n}"
        move.residual(f"branches.stages.{stage}.{n}", theirs, turned=True)
    neck = "img_bev_encoder_neck"
    move.block("branches.merge.0", f"{neck}.conv.0", f"{neck}.conv.1", turned=True)
    move.block("branches.merge.1", f"{neck}.conv.3", f"{neck}.conv.4", turned=True)
    move.block("branches.finish.0", f"{neck}.up2.1", f"{neck}.up2.2", turned=True)
    move.layer("branches.finish.1", f"{neck}.up2.4")
    move.layer("heads.occupancy.hidden.0", "occ_head.final_conv.conv", turned=True)
    for n in (0, 2):
        move.layer(f"heads.occupancy.expand.{n}", f"occ_head.predicter.{n}")
