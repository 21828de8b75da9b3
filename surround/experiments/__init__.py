"""Whole studies on synthetic towns: the demo, and the benchmark of what each part is worth."""
