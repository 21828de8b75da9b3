# SOGDet with binary occupancy, which feeds detection only. It needs no lidarseg.
_base_ = ["sogdet_se_r50.py"]

model = dict(branches=dict(fusion="to_detection"), heads=dict(occupancy=dict(binary=True)))
loss_weights = dict(occupancy=60.0)
