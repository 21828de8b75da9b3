"""Streaming scorers: `update` with each frame, `merge` across processes, `compute` at the end.

Their sums are exact, so scores do not depend on how frames were shared out.
"""
