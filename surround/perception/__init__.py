"""The perception model, its losses, and the predictor that streams frames through it."""
