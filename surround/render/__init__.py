"""Arrays in, pictures out. Nothing here needs a display."""
