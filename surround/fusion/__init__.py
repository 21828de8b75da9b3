"""A whole drive as one mesh, with its moving objects apart."""
