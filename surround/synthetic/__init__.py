"""Generated data, for which the truth is exact."""
