# Its temporal form. It learns fastest with the multi-view weights as `load_from`.
_base_ = ["tiny_diffusion.py"]

model = dict(axis="time", frames=4)
train_cfg = dict(max_iters=400)
optim_wrapper = dict(optimizer=dict(lr=6e-3))
