# `tiny` with ImplicitO's head beside the others.
_base_ = ["tiny.py"]

model = dict(heads=dict(forecast=dict(type="ForecastHead", channels=32, hidden=64, offsets=4)))
queries = dict(count=2048, spacing=0.8)
