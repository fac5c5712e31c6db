"""The prior on the number of components, for models in which that is a variable."""

import numbers
from typing import NamedTuple

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from bayesfuse.kernels.jumps import ORDER, PRESENT, PRIORITY
from bayesfuse.models.builder import MOST_COMPONENTS
from bayesfuse.models.graphs import UNCOMPILED

# Memory runs out long before a chain reaches this order.
_TABULATED = 10_000
_FIRST_STORAGE, _PRIOR_BEYOND_STORAGE = 24, 1e-4


class OrderPrior(NamedTuple):
    """A distribution, its log probabilities from zero up, and its name for a report."""

    distribution: TensorVariable
    log_probabilities: np.ndarray
    text: str

    @property
    def storage(self) -> int:
        """The components to store at first: enough for usual data and for draws from the prior."""
        covered = np.cumsum(np.exp(self.log_probabilities)) > 1 - _PRIOR_BEYOND_STORAGE
        wanted = covered.argmax() + 1 if covered.any() else MOST_COMPONENTS
        return int(np.clip(wanted, _FIRST_STORAGE, MOST_COMPONENTS))


def choose_order_prior(request: float | TensorVariable) -> OrderPrior:
    """Check a builder's `order_prior`."""
    if isinstance(request, numbers.Real) and 0 < float(request) < _TABULATED / 2:
        request = pm.Poisson.dist(float(request))
    if not (
        isinstance(request, TensorVariable)
        and request.owner is not None
        and request.dtype.startswith("int")
        and request.ndim == 0
        and request.name is None
    ):
        raise ValueError(
            "`order_prior` must be the positive mean of a Poisson prior, or one discrete "
            f"distribution such as pm.DiscreteUniform.dist(1, 10), not {request!r}."
        )
    with np.errstate(all="ignore"):
        table = pm.logp(request, np.arange(_TABULATED)).eval(mode=UNCOMPILED)
    if not abs(np.exp(table).sum() - 1) < 1e-3:
        raise ValueError(
            f"`order_prior` must put its mass on the orders from 0 to {_TABULATED - 1:,}, but has "
            f"{np.exp(table).sum():.3g} of it there."
        )
    mean = float(np.exp(table) @ np.arange(_TABULATED))
    family = type(request.owner.op).__name__.removesuffix("RV")
    return OrderPrior(request, table, f"{family} with a mean of {mean:.3g}")


def add_presence(prior: OrderPrior) -> TensorVariable:
    """Add the order to the model, and return which of the stored components it takes in.

    Those of the highest priority are present, so that components stay interchangeable.
    """
    # A copy, since a model takes over the variable that it registers.
    order = pm.modelcontext(None).register_rv(
        prior.distribution.owner.clone().default_output(), ORDER
    )
    priority = pm.Normal(PRIORITY, dims="component")
    ahead = (priority[None] > priority[:, None]).sum(axis=1)
    return pm.Deterministic(PRESENT, ahead < order, dims="component")
