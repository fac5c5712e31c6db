"""Conditionals, moves and warm starts on plain arrays: no PyMC and no xarray."""
