# `surround_r50` with ImplicitO's head beside the others.
_base_ = ["surround_r50.py"]

model = dict(heads=dict(forecast=dict(type="ForecastHead", channels=64, hidden=64, offsets=4)))
