"""Whether the two halves of a recording hold the same sources."""

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.optimize import linear_sum_assignment

from bayesfuse.kernels import slcm_responses
from bayesfuse.kernels.hyperpriors import Hyperpriors
from bayesfuse.kernels.slcm_draws import MASK
from bayesfuse.models.slcm import slcm
from bayesfuse.posterior.sources import noise_partials, source_fit
from bayesfuse.sampling.find_map import find_map
from bayesfuse.sampling.fit import Fit
from bayesfuse.sampling.parallel import in_parallel

REPLICATED = 0.9
_SAME_LAG = 0.5
_COMPARED_DRAWS = 8
_COLUMNS = ["similarity", "next_best", "channels", "lags"]


def split_half(
    idata: xr.DataTree,
    random_seed: int | np.random.Generator | None = 0,
    *,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Fit each half of the data afresh, and compare the halves' versions of each source.

    The halves are the earlier and later trials or, without trials, times. Each gets its own
    `bayesfuse.find_map` with the fit's settings, though not its edits, and its sources are matched
    one to one with the fit's.

    With R(f) a source's response over the channels at each frequency, the similarity of two is
    ``sum_f |R1(f)* R2(f)| / (|R1| |R2|)``, which ignores sign and shift. A source replicates at 0.9
    or above. One that does not may be an artefact of one half, or a mixture that the data do not
    resolve: do not interpret its channels or lags.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of `bayesfuse.models.slcm`.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    pandas.DataFrame
        For each active component: the halves' `similarity`; the `next_best` that either has with
        another source of the other half; the F1 score of the `channels` that they reach; the share
        of common channels whose `lags` agree to half a sample; and whether it `replicates`. NaN
        means that a half had no source left for it. ``attrs["orders"]`` has the halves' orders.
    """
    fit, rng = source_fit(idata), np.random.default_rng(random_seed)
    dim = "trial" if fit.data.sizes.get("trial", 0) > 1 else "time"
    middle, whitening = fit.data.sizes[dim] // 2, noise_partials(fit)
    active, labels = fit.active_components(), fit.posterior["component"].values.tolist()
    draws = fit.draws(_COMPARED_DRAWS)
    whole = [slcm_responses.responses(draws, labels.index(k), whitening) for k in active]
    halves, matches = [], []
    models = [_model_of(fit, fit.data.isel({dim: s})) for s in (slice(middle), slice(middle, None))]
    tasks, share = list(zip(models, rng.spawn(2), strict=True)), fit.settings["min_share"]
    for estimate in in_parallel(
        lambda task: find_map(*task, min_share=share, progressbar=False),
        tasks,
        None,
        "Fitting each half",
        progressbar,
    ):
        values = {str(name): variable.values[None] for name, variable in estimate.items()}
        count = estimate.sizes["component"]
        responses = [slcm_responses.responses(values, k, whitening)[0] for k in range(count)]
        scores = [
            np.mean([_similarities([draw], responses) for draw in own], axis=0) for own in whole
        ]
        pairs = linear_sum_assignment(np.reshape(scores, (len(active), count)), maximize=True)
        halves.append((responses, estimate["reaches"].values))
        matches.append(dict(zip(*pairs, strict=True)))
    (first, first_reaches), (second, second_reaches) = halves
    between, rows = _similarities(first, second), np.full((len(active), len(_COLUMNS)), np.nan)
    for k in matches[0].keys() & matches[1].keys():
        a, b = matches[0][k], matches[1][k]
        rivals = np.concatenate([np.delete(between[a], b), np.delete(between[:, b], a)])
        common = first_reaches[:, a] & second_reaches[:, b]
        f1 = 2 * common.sum() / max(first_reaches[:, a].sum() + second_reaches[:, b].sum(), 1)
        lags = _same_lags(first[a][common], second[b][common], fit.posterior.sizes["lag"])
        rows[k] = between[a, b], rivals.max(initial=0.0), f1, lags
    table = pd.DataFrame(rows, pd.Index(active, name="component"), _COLUMNS)
    table["replicates"] = table["similarity"] >= REPLICATED
    table.attrs["orders"] = [len(first), len(second)]
    return table


def _model_of(fit: Fit, half: xr.DataArray) -> pm.Model:
    settings, numbers = fit.settings, dict(fit.settings["hyperpriors"])
    numbers["noise_rate"] = numbers["noise_rate"] and numbers["noise_rate"] / 2
    try:
        return slcm(
            half,
            fit.posterior.sizes["component"],
            float(fit.posterior["lag"][-1]),
            mask=fit.constants[MASK].values,
            hyperpriors=Hyperpriors(**numbers),
            **{name: settings[name] for name in ("noise", "source_memory", "center")},
        )
    except ValueError as error:
        raise ValueError(f"One half of the data cannot be fitted on its own. {error}") from error


def _similarities(first: list[np.ndarray], second: list[np.ndarray]) -> np.ndarray:
    scores = [slcm_responses.similarity(a, b) for a in first for b in second]
    return np.reshape(scores, (len(first), len(second)))


def _same_lags(first: np.ndarray, second: np.ndarray, lag_count: int) -> float:
    """Return the share of channels, beside the strongest, that are equally far behind that one."""
    if len(first) < 2:
        return np.nan
    strongest = np.argmax(np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1))
    both = np.array([first, second])
    delays = slcm_responses.lags_behind(
        np.delete(both, strongest, 1), both[:, strongest], lag_count
    )
    return float(np.mean(np.abs(delays[0] - delays[1]) <= _SAME_LAG))
