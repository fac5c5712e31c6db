"""CP (PARAFAC) with automatic relevance determination."""

from collections.abc import Mapping, Sequence

import pymc as pm
import xarray as xr
from pytensor.tensor import TensorVariable

from bayesfuse.data.tensor import as_tensor
from bayesfuse.kernels import cp_draws, cp_search
from bayesfuse.kernels.cp_state import Problem
from bayesfuse.kernels.hyperpriors import Hyperpriors
from bayesfuse.models import priors
from bayesfuse.models.builder import Options, build, kernel_with
from bayesfuse.models.record import Decomposition


def cp(
    x: object,
    max_components: int = 10,
    nonnegative: bool | str | Sequence[str] = (),
    prior: str = "normal",
    noise: str | Mapping[str, str] = "auto",
    *,
    hyperpriors: Hyperpriors | None = None,
) -> pm.Model:
    """Build a CP model that learns how many of its components the data need.

    For three dims, ``x[i, t, k] = sum_d strength[d] a[i, d] b[t, d] c[k, d] + noise``.

    Parameters
    ----------
    x : DataArray, DataFrame or MNE object
        Two or more dims; see `bayesfuse.as_tensor`. NaN cells are missing.
    max_components : int
        The cap on the number of components, at most 200. Surplus ones shrink away.
    nonnegative : bool, str or sequence of str
        The dims whose factors cannot be negative, or True for all.
    prior : {"normal", "laplace"}
        The factors' prior. Laplace factors are sparser. Where a factor is non-negative these
        are the half-normal and the exponential.
    noise : {"auto", "white"} or mapping
        "auto" learns an autoregression along `time`, a covariance across `channel` and a level
        for each `trial` or `voxel`, where the data allow, how alike neighbouring voxels are, and
        how smooth each normal time course is. "white" does none of that. A mapping gives dims the
        kinds "white", "variance", "smooth", "covariance" or "autoregressive". For maps from
        `bayesfuse.spectral`, "auto" also allows for their smoothness, and for the phase locking
        that noise alone gives.
    hyperpriors : Hyperpriors, optional
        The fixed numbers in the priors.

    Returns
    -------
    pymc.Model
        It names ``<dim>_factor``, `strength` and `noise_sd`, and observes `x`.
    """
    options = Options(max_components, nonnegative, prior, noise, hyperpriors or Hyperpriors())
    return build(DECOMPOSITION, as_tensor(x), options, _signal, {})


def _signal(problem: Problem, data: xr.DataArray) -> TensorVariable:
    return priors.plain_signal(problem, problem.scale * priors.amplitudes(problem.relevance_prior))


DECOMPOSITION = Decomposition(
    name="cp",
    title="Bayesian CP",
    kernel=kernel_with(cp_search.warm_start, cp_search.point_estimate),
    relabel=cp_draws.relabel,
    sign_flips=cp_draws.sign_flips,
    measure=cp_draws.measure,
)
