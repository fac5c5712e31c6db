"""Draw from the posterior of a model that a builder made."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import joblib
import numpy as np
import pymc as pm
import xarray as xr
from threadpoolctl import threadpool_limits

from bayesfuse.data.arguments import check_counts
from bayesfuse.kernels.activity import MIN_SHARE, check_min_share
from bayesfuse.kernels.jumps import ORDER
from bayesfuse.kernels.matching import Symmetries
from bayesfuse.models.fusion_hypothesis import hypothesis_of
from bayesfuse.models.likelihood import OBSERVED
from bayesfuse.models.record import Blueprint, Values, blueprint_of
from bayesfuse.sampling import assemble, orders, storage
from bayesfuse.sampling.convergence import ConvergenceWarning, concerns
from bayesfuse.sampling.edits import Edits, current_blueprint, make_nuts, make_reader
from bayesfuse.sampling.fit import Fit, data_groups, stamp
from bayesfuse.sampling.hypothesis import (
    HypothesisFit,
    is_as_built,
    sample_hypothesis,
    warn_if_unsettled,
)
from bayesfuse.sampling.progress import busy
from bayesfuse.sampling.step import KernelStep
from bayesfuse.sampling.trace import PointTrace, evaluate

_PASSED_ON = ("callback", "mp_ctx", "progressbar_theme", "quiet")

Starts = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class _Run(NamedTuple):
    draws: int | None
    tune: int | None
    chains: int
    cores: int | None
    progressbar: bool
    sweeps: int | None
    min_share: float
    initvals: Starts | None
    target_accept: float


def sample(
    model: pm.Model,
    draws: int | None = None,
    *,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    sweeps: int | None = None,
    min_share: float = MIN_SHARE,
    initvals: Starts | None = None,
    target_accept: float = 0.8,
    compute_convergence_checks: bool = True,
    **options: Any,
) -> xr.DataTree:
    """Sample a model from `bayesfuse.models`, and align its components across draws and chains.

    Each chain searches for a mode from its own random start, and then runs the model's Gibbs
    kernel. If the model was edited, the variables that the edits involve go to PyMC's own steps.
    A fusion hypothesis has no components and needs no search; if edited, all of it goes to NUTS.

    Parameters
    ----------
    model : pymc.Model
        What a builder returned, extended or changed if you like.
    draws : int, optional
        Draws kept from each chain. By default 500, or fewer and further apart if those would take
        more than 0.8 GB. Data of over 8 million cells get fewer too, down to 250.
    tune : int, optional
        Draws discarded first: 250, or 500 for an edited model. With few draws by default,
        half as many as those.
    chains : int
        Independent chains. Fewer make it harder to notice a second mode.
    cores : int, optional
        Chains run at once; by default, one for each core. The result does not depend on it.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool
    sweeps : int, optional
        Gibbs sweeps for each draw. By default warm-up chooses, from 1 to 16.
    min_share : float
        The least share of the fitted signal's sum of squares that counts towards `order`.
    initvals : mapping, or one for each chain, optional
        Starting values in an edited model, for when the usual start breaks one of its edits. In
        infinite NMF, ``{"order": n}``; by default chains start from 1, 20, 5 and 10 components.
    target_accept : float
        For NUTS, which runs only in an edited model.
    compute_convergence_checks : bool
        Whether to warn if chains disagree or mix poorly, or if the order reaches the cap.
    **options
        `callback`, `mp_ctx`, `progressbar_theme` and `quiet` go to `pymc.sample`.

    Returns
    -------
    xarray.DataTree
        The groups `posterior`, `sample_stats`, `observed_data` and `constant_data`. A fusion
        hypothesis has `log_likelihood` in place of `sample_stats`.
    """
    check_counts(draws=draws, chains=chains, cores=cores, sweeps=sweeps)
    check_counts(least=0, tune=tune)
    check_min_share(min_share)
    if unknown := sorted(set(options) - set(_PASSED_ON)):
        raise TypeError(f"bf.sample does not take {unknown}. It passes on only {_PASSED_ON}.")
    rng = np.random.default_rng(random_seed)
    if hypothesis := hypothesis_of(model):
        draws = draws or storage.DRAWS
        if not is_as_built(model, hypothesis):
            return pm.sample(
                draws,
                tune=500 if tune is None else tune,
                chains=chains,
                cores=cores,
                random_seed=rng,
                progressbar=progressbar,
                initvals=initvals,
                target_accept=target_accept,
                compute_convergence_checks=compute_convergence_checks,
                model=model,
                **options,
            )
        if initvals or options.keys() - {"quiet"}:
            raise ValueError("`initvals` and PyMC's own options are for edited fusion hypotheses.")
        lengths = (draws, tune, chains, sweeps)
        idata = sample_hypothesis(model, hypothesis, *lengths, rng, cores, progressbar)
        if compute_convergence_checks:
            fit = HypothesisFit(idata)
            warn_if_unsettled(fit.settings["level"], fit.worst_rhat())
        return idata
    run = _Run(draws, tune, chains, cores, progressbar, sweeps, min_share, initvals, target_accept)
    attempt = partial(_sample_decomposition, model, run, options)
    jumps = blueprint_of(model).decomposition.kernel.jumps
    idata = orders.with_enough_storage(model, rng, attempt) if jumps else attempt(rng)
    if compute_convergence_checks and (found := concerns(Fit(idata))):
        warnings.warn("\n".join(found), ConvergenceWarning, stacklevel=2)
    return idata


def _sample_decomposition(
    model: pm.Model, run: _Run, options: Mapping[str, Any], rng: np.random.Generator
) -> xr.DataTree:
    draws, tune, chains, cores, progressbar, sweeps, min_share, initvals, target_accept = run
    blueprint = current_blueprint(model)
    edits = Edits(model, blueprint)
    edited, jumps = bool(blueprint.problem.frozen), blueprint.decomposition.kernel.jumps
    if initvals and not (edited or jumps):
        raise ValueError("`initvals` is for edited models. Here each chain finds its own start.")
    stored = assemble.stored_variables(model, blueprint)
    usual_tune = 500 if edited else 250
    if draws is None:
        draws = storage.affordable_draws(model, stored, blueprint.decomposition.bulky, chains)
        if storage.sweeps_between(draws) > 1 and not edited:
            sweeps, usual_tune = sweeps or storage.sweeps_between(draws), draws // 2
        elif (timely := storage.timely_draws(blueprint.data.size)) < draws and not edited:
            draws, usual_tune = timely, timely // 2
    tune = usual_tune if tune is None else tune
    # BLAS pools fight across forked chains, and the number of threads would change the result.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Found dimension named 'sample'")
        with busy("Preparing the sampler", progressbar):
            starts = edits.starts(rng.spawn(chains)) if edited else []
            plan = _plan(model, blueprint, starts, sweeps, stored)
            if edited:
                own = initvals if isinstance(initvals, Sequence) else [initvals or {}] * chains
                plan["initvals"] = [a | dict(b) for a, b in zip(plan["initvals"], own, strict=True)]
                plan["step"] += make_nuts(model, plan["step"], tune, target_accept)
            elif jumps:
                plan["initvals"] = orders.first_orders(blueprint, initvals, chains)
        cores = min(cores or joblib.cpu_count(), chains)
        raw = pm.sample(
            draws,
            tune=tune,
            chains=chains,
            nuts_sampler="pymc",
            cores=cores,
            blas_cores=cores,
            random_seed=rng,
            progressbar=progressbar,
            model=model,
            compute_convergence_checks=False,
            idata_kwargs={"include_transformed": True},
            **plan,
            **{"quiet": not progressbar, **options},
        )
        return _to_fit(model, blueprint, edits, raw, stored, min_share)


def _plan(
    model: pm.Model,
    blueprint: Blueprint,
    starts: list[Values],
    sweeps: int | None,
    stored: list[Any],
) -> dict[str, Any]:
    """Return the kernel's step, the starts and the storage, as arguments of `pm.sample`."""
    kernel, problem = blueprint.decomposition.kernel, blueprint.problem
    own = [model.rvs_to_values[rv] for rv in model.free_RVs if rv.name not in problem.frozen]
    values = [model.rvs_to_values[rv] for rv in stored]
    free = {rv.name for rv in model.free_RVs}
    if starts:
        point = model.initial_point(0)
    else:
        # Doing this before the chains fork compiles or loads the kernel once for all of them.
        example = kernel.rehearse(problem)
        point = {value.name: example[rv.name] for value, rv in zip(values, stored, strict=True)}
    steps = []
    if own:
        read = make_reader(model, starts[0]) if starts else None
        kind = orders.JumpStep if kernel.jumps else KernelStep
        steps = [kind(own, kernel=kernel, problem=problem, read=read, sweeps=sweeps, model=model)]
    bulky = blueprint.decomposition.bulky
    return {
        "step": steps,
        "initvals": [{name: start[name] for name in start.keys() & free} for start in starts]
        or None,
        "trace": PointTrace(
            model,
            values,
            var_shapes={v.name: point[v.name].shape for v in values},
            var_dtypes={v.name: "float32" if v.name in bulky else v.dtype for v in values},
        ),
    }


def _take_draws(model: pm.Model, raw: xr.DataTree, stored: list[Any]) -> Values:
    """Return the free variables' draws, and drop them from `raw`, which would double their size."""
    points, inputs = raw["posterior"].to_dataset(), {}
    del raw["posterior"]
    for value in map(model.rvs_to_values.get, stored):
        shape = points[value.name].shape
        inputs[value] = points[value.name].values.reshape(shape[0] * shape[1], *shape[2:])
    draws = {rv.name: inputs[model.rvs_to_values[rv]] for rv in stored}
    transformed = [rv for rv in stored if model.rvs_to_transforms[rv] is not None]
    results = (
        evaluate(model, model.replace_rvs_by_values(transformed), inputs) if transformed else []
    )
    return draws | {rv.name: result for rv, result in zip(transformed, results, strict=True)}


def _to_fit(
    model: pm.Model,
    blueprint: Blueprint,
    edits: Edits,
    raw: xr.DataTree,
    stored: list[Any],
    min_share: float,
) -> xr.DataTree:
    if "posterior" not in raw.children or not raw["posterior"].sizes.get("draw"):
        raise KeyboardInterrupt("Sampling was stopped before any draw was kept.")
    attrs = raw["posterior"].attrs
    leading = {dim: raw["posterior"].sizes[dim] for dim in ("chain", "draw")}
    draws, jumps = _take_draws(model, raw, stored), blueprint.decomposition.kernel.jumps
    if jumps and ORDER not in draws:
        (draws[ORDER],) = evaluate(model, [model[ORDER]], {model[n]: v for n, v in draws.items()})
    draws, symmetries = edits.relabel(draws)
    if jumps and symmetries == Symmetries():
        orders.fill_absent(model, draws, leading["chain"])
    draws = assemble.complete(model, blueprint, draws, min_share)
    posterior = assemble.label(model, blueprint, draws, leading)
    notes: dict[str, Any] = {
        "edited": sorted(blueprint.problem.frozen),
        "symmetries": symmetries._asdict(),
    }
    if ORDER in blueprint.problem.frozen and model[ORDER] in model.free_RVs:
        notes["order_left_to_pymc"] = True
    posterior.attrs = attrs | stamp(blueprint, min_share, **notes)

    groups = {"posterior": posterior, "sample_stats": raw["sample_stats"].to_dataset()}
    taken = {*posterior.data_vars, *posterior.dims, OBSERVED}
    for name, group in data_groups(blueprint, taken).items():
        if name in raw.children:
            users = [str(v) for v in raw[name].data_vars if v not in blueprint.terms]
            group = group.assign({v: raw[name][v].variable for v in users})
        groups[name] = group
    return xr.DataTree.from_dict(groups)
