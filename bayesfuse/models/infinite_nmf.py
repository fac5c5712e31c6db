"""Non-negative matrix and tensor factorisation whose number of components is a variable."""

import dataclasses
import math
from collections.abc import Mapping
from functools import partial

import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable

from bayesfuse.data.tensor import as_tensor
from bayesfuse.kernels import cp_draws, nmf, nmf_draws
from bayesfuse.kernels.cp_state import Problem
from bayesfuse.kernels.hyperpriors import Hyperpriors
from bayesfuse.models import likelihood, noise_structure, priors, smooth_maps
from bayesfuse.models.builder import Options, build
from bayesfuse.models.order_prior import OrderPrior, add_presence, choose_order_prior
from bayesfuse.models.record import Decomposition, Kernel

# The prior's scale for a component, in noise thresholds. It leaves under 1% of its mass on
# components that a square matrix could not show, which would count towards the order unseen.
_THRESHOLDS = 2.5
# The noise's variance is held above this share of the data's. On exact data, what is left would
# be the sampler's own error, and more components would fit that without end.
_NOISE_FLOOR = 1e-6


def infinite_nmf(
    x: object,
    order_prior: float | TensorVariable = 3.0,
    noise: str | Mapping[str, str] = "auto",
    *,
    hyperpriors: Hyperpriors | None = None,
) -> pm.Model:
    """Build a non-negative factorisation that samples its number of components.

    For a matrix, ``x[i, j] = sum_{d < order} strength[d] w[i, d] h[j, d] + noise``, with
    exponential factors. More dims give non-negative CP. There is no cap and no threshold.

    Parameters
    ----------
    x : DataArray, DataFrame or MNE object
        Two or more dims; see `bayesfuse.as_tensor`. Cells may be negative, or NaN if missing.
    order_prior : float or PyMC distribution
        The mean of a Poisson prior on the order, or a distribution on the whole numbers from 0 up,
        such as ``pm.DiscreteUniform.dist(1, 10)``. Clear components outweigh it by far.
    noise : {"auto", "white"} or mapping
        As in `cp`, but without a spectrum for each source.
    hyperpriors : Hyperpriors, optional
        Here `relevance_rate` is in units of the noise's standard deviation.

    Returns
    -------
    pymc.Model
        It names `order`, `present`, ``<dim>_factor``, `strength` and `noise_sd`, and observes `x`.
        Its dim `component` is storage, which `bayesfuse.sample` enlarges if a chain fills it.
    """
    data, prior = as_tensor(x), choose_order_prior(order_prior)
    hyperpriors = hyperpriors or Hyperpriors()
    shaped = dataclasses.replace(hyperpriors, relevance_shape=hyperpriors.relevance_shape or 1.0)
    if not (noise == "auto" and smooth_maps.is_wavelet_map(data)):
        noise = noise_structure.separable(data, noise, set())
    options = Options(prior.storage, True, "laplace", noise, shaped)
    refine, signal = partial(_refine, prior, hyperpriors), partial(_signal, prior)
    return build(DECOMPOSITION, data, options, signal, {"order_prior": prior.text}, refine)


def _refine(prior: OrderPrior, hyperpriors: Hyperpriors, problem: Problem) -> Problem:
    cells = problem.noise_prior.total
    rate = hyperpriors.relevance_rate or _THRESHOLDS * problem.threshold / math.sqrt(cells)
    noise_rate = hyperpriors.noise_rate or _NOISE_FLOOR * cells / 2
    return problem._replace(
        order_prior=prior.log_probabilities,
        relevance_prior=problem.relevance_prior._replace(rate=float(rate)),
        noise_prior=problem.noise_prior._replace(rate=float(noise_rate)),
    )


def _signal(prior: OrderPrior, problem: Problem, data: xr.DataArray) -> TensorVariable:
    present, relevance = add_presence(prior), problem.relevance_prior
    scale = relevance.rate / pt.sqrt(likelihood.noise_precision(problem))
    rates = pm.Gamma(relevance.name, alpha=relevance.shape, beta=scale, dims="component")
    return priors.plain_signal(problem, problem.scale * present / rates)


DECOMPOSITION = Decomposition(
    name="infinite_nmf",
    title="Infinite NMF",
    kernel=Kernel(
        nmf.warm_start,
        nmf.point_estimate,
        nmf.rehearse,
        nmf.sweep,
        nmf.to_values,
        nmf.from_values,
        nmf.freeze,
        nmf.monitor,
        nmf.cost,
        nmf.start_at,
    ),
    relabel=nmf_draws.relabel,
    sign_flips=cp_draws.sign_flips,
    measure=nmf_draws.measure,
)
