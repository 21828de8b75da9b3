# The forecast benchmark's model: `towns` with ImplicitO's head, trained for longer.
_base_ = ["towns.py"]

model = dict(heads=dict(forecast=dict(type="ForecastHead", channels=32, hidden=64, offsets=4)))
queries = dict(count=2048, spacing=0.8)
image_stage = dict(length=0.96)
train_cfg = dict(max_iters=3500)
