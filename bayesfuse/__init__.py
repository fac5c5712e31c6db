"""Bayesian decompositions of neuroimaging and multimodal data, on PyMC and ArviZ."""

import lazy_loader

# Imported now, so that the function and not the subpackage of the same name is `bf.report`.
from bayesfuse.report import report as report

__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ += ["report"]


def __dir__() -> list[str]:
    return __all__
