"""Builders of PyMC models."""

from bayesfuse.kernels.hyperpriors import Hyperpriors
from bayesfuse.models.conv_cp import conv_cp
from bayesfuse.models.cp import cp
from bayesfuse.models.shift_cp import shift_cp

__all__ = ["Hyperpriors", "conv_cp", "cp", "shift_cp"]
