"""Configs, training, checkpoints and tracking. Nothing here knows a particular model."""
