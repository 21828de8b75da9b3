# Its form that imagines later frames from one frame and words.
_base_ = ["tiny_diffusion_video.py"]

model = dict(future=dict(channels=32))
