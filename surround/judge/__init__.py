"""Scoring generated images by what a perception model makes of them."""
