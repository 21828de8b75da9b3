# Every head, trained on all voxels: the recipe for RayIoU and unmasked mIoU.
_base_ = ["surround_r50.py"]

camera_mask = False
