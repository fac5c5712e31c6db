"""Builders of PyMC models."""

from bayesfuse.kernels.hyperpriors import Hyperpriors
from bayesfuse.models.conv_cp import conv_cp
from bayesfuse.models.cp import cp
from bayesfuse.models.fusion_hypothesis import fusion_hypothesis
from bayesfuse.models.infinite_nmf import infinite_nmf
from bayesfuse.models.shift_cp import shift_cp
from bayesfuse.models.slcm import slcm

__all__ = ["Hyperpriors", "conv_cp", "cp", "fusion_hypothesis", "infinite_nmf", "shift_cp", "slcm"]
