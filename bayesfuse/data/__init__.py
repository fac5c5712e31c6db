"""Recordings and tables as labelled arrays, real data sets and simulators."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["datasets", "simulate"])
