"""Draw from a fusion hypothesis's posterior, and read such a fit back."""

import warnings
from functools import partial

import numpy as np
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats
from numpy.random import Generator

from bayesfuse.data.formats import check_format, settings_of
from bayesfuse.kernels import dependence
from bayesfuse.kernels.dependence import State
from bayesfuse.kernels.dependence_gaps import log_likelihood
from bayesfuse.models.fingerprint import edited_variables
from bayesfuse.models.fusion_hypothesis import OBSERVED, Hypothesis, problem_of, to_values
from bayesfuse.models.graphs import UNCOMPILED
from bayesfuse.sampling.convergence import HIGH_RHAT, ConvergenceWarning
from bayesfuse.sampling.fit import SAMPLE_DIMS
from bayesfuse.sampling.parallel import in_parallel

_TUNE = 250
# Without a coupling or gaps, successive draws are nearly independent.
_SWEEPS = 3
_MORE_SWEEPS = 4


def is_as_built(model: pm.Model, hypothesis: Hypothesis) -> bool:
    """Return whether the kernel still draws from this model's posterior."""
    if edited_variables(model, hypothesis.terms):
        return False
    observed = model.rvs_to_values[model[OBSERVED]].eval(mode=UNCOMPILED)
    return np.array_equal(observed, np.nan_to_num(hypothesis.problem.values))


def sample_hypothesis(
    model: pm.Model,
    hypothesis: Hypothesis,
    draws: int,
    tune: int | None,
    chains: int,
    sweeps: int | None,
    rng: Generator,
    cores: int | None,
    progressbar: bool,
) -> xr.DataTree:
    """Run the kernel on a model that is as it was built; again, for longer, if it mixes poorly."""
    problem, tune = hypothesis.problem, _TUNE if tune is None else tune
    run = partial(_sample, model, hypothesis, draws, tune, chains, rng, cores, progressbar)
    if sweeps or problem.is_conjugate:
        return run(sweeps or 1)
    idata = run(_SWEEPS)
    return run(_SWEEPS * _MORE_SWEEPS) if HypothesisFit(idata).worst_rhat() > HIGH_RHAT else idata


def _sample(
    model: pm.Model,
    hypothesis: Hypothesis,
    draws: int,
    tune: int,
    chains: int,
    rng: Generator,
    cores: int | None,
    progressbar: bool,
    sweeps: int,
) -> xr.DataTree:
    problem = hypothesis.problem

    def chain(own: Generator) -> dict[str, np.ndarray]:
        state = dependence.start(own, problem)
        if tune:
            state = dependence.last(dependence.run(own, problem, state, 1, tune * sweeps))
        kept = dependence.run(own, problem, state, draws, sweeps)
        return to_values(problem, dependence.spread_over_symmetries(own, problem, kept)) | {
            "covariance": np.linalg.inv(kept.precision),
            OBSERVED: log_likelihood(problem.values, problem.design, kept.effects, kept.precision),
        }

    message = f"Sampling the {settings_of(hypothesis)['level']} model"
    found = in_parallel(chain, rng.spawn(chains), cores, message, progressbar)
    stacked = {name: np.stack([own[name] for own in found]) for name in found[0]}
    leading = {"chain": np.arange(chains), "draw": np.arange(draws)}
    scores = xr.DataArray(
        stacked.pop(OBSERVED), leading | {"subject": hypothesis.data["subject"].values}
    )
    dims = model.named_vars_to_dims
    posterior = xr.Dataset(
        {name: ((*SAMPLE_DIMS, *dims[name]), values) for name, values in stacked.items()},
        leading | {dim: list(model.coords[dim]) for name in stacked for dim in dims[name]},
    )
    notes = {"tuning_steps": tune, "sweeps": sweeps, "refit_seed": int(rng.integers(2**31))}
    posterior.attrs = hypothesis.attrs | notes
    groups = {
        "posterior": posterior,
        "log_likelihood": scores.to_dataset(name=OBSERVED),
        "observed_data": hypothesis.data[[OBSERVED]],
        "constant_data": hypothesis.data[["design"]],
    }
    return xr.DataTree.from_dict(groups)


class HypothesisFit:
    """A view of a fusion hypothesis's fit, fresh or reloaded."""

    def __init__(self, idata: xr.DataTree) -> None:
        self.posterior = idata["posterior"].to_dataset()
        check_format(self.posterior.attrs)
        self.settings = settings_of(self.posterior)
        self.data = idata["observed_data"].to_dataset()[OBSERVED]
        self.log_likelihood = idata["log_likelihood"].to_dataset()[OBSERVED].values
        labelled = idata["constant_data"].to_dataset().assign({OBSERVED: self.data})
        self.problem = problem_of(labelled, self.settings)

    def final_state(self, chain: int) -> State:
        """Return the state in which a chain ended."""
        draw, problem = self.posterior.isel(chain=chain, draw=-1), self.problem
        precision = np.linalg.inv(draw["covariance"].values)
        unmixing, coupling = np.zeros_like(precision), np.zeros(problem.free_coupling.shape)
        for j, block in enumerate(problem.blocks):
            unmixing[block, block] = draw[f"unmixing_{j}"].values
        if problem.factors:
            coupling[problem.free_coupling] = draw["coupling"].values
        return State(unmixing, coupling, draw["effects"].values, precision)

    def worst_rhat(self) -> float:
        """Return the highest split R-hat in the covariance, or NaN for too few draws."""
        covariance = self.posterior["covariance"].values
        if covariance.shape[0] < 2 or covariance.shape[1] < 4:
            return np.nan
        entries = covariance[..., *np.triu_indices(covariance.shape[-1])]
        entries = entries[..., entries.std(axis=(0, 1)) > 1e-12]
        return float(np.max(array_stats.rhat(entries, chain_axis=0, draw_axis=1, method="split")))


def warn_if_unsettled(level: str, rhat: float) -> None:
    """Warn, at the user's call, if a model's chains disagree."""
    if rhat > HIGH_RHAT:
        warnings.warn(
            f"The chains of the {level} model disagree about the covariance (R-hat {rhat:.2f}). "
            "Raise `draws`.",
            ConvergenceWarning,
            stacklevel=3,
        )
