"""Builders of PyMC models."""

from bayesfuse.kernels.hyperpriors import Hyperpriors
from bayesfuse.models.cp import cp

__all__ = ["Hyperpriors", "cp"]
