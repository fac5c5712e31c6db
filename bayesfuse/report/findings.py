"""What a fit says, in sentences."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfuse.data.maps import PLANE, plane_dim
from bayesfuse.data.voxels import grid_of
from bayesfuse.posterior.components import INTERVAL
from bayesfuse.posterior.delay_maps import delay_map
from bayesfuse.posterior.latency import delay_draws, slice_dim
from bayesfuse.report.images import image_axes
from bayesfuse.report.labels import entry_name, number, unit_of
from bayesfuse.report.latency import correlation_in_words, time_unit
from bayesfuse.sampling.convergence import in_words, order_dispute, order_shares, other_concerns
from bayesfuse.sampling.fit import SAMPLE_DIMS, Fit

_FEWEST_CYCLES = 4
_AVERAGED_DRAWS = 100


def _count(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' * (count != 1)}"


def _percent(share: float) -> str:
    if share > 0.999:
        return "over 99.9%"
    return f"{share:.0%}" if 0.1 <= share < 0.99 else f"{share:.1%}"


def _order_sentence(fit: Fit, one_mode: bool) -> str:
    if dispute := order_dispute(fit):
        return dispute
    if "given_order" in fit.posterior.attrs:
        return f"These are only the draws with {_count(fit.posterior.given_order, 'component')}."
    probabilities = order_shares(fit).values.mean(axis=0)
    best, runner_up = np.argsort(-probabilities, kind="stable")[:2]
    chance = probabilities[best]
    certainty = "posterior probability " + ("above 0.99" if chance > 0.99 else f"{chance:.2f}")
    if not one_mode:
        certainty = f"in {chance:.0%} of draws, but the chains differ on which they are"
    elif probabilities[runner_up] >= 0.05:
        certainty += f"; {runner_up} has {probabilities[runner_up]:.2f}"
    verb = "hold" if best < fit.posterior.sizes["component"] else "hold at least"
    return f"The data {verb} {_count(int(best), 'component')} above the noise ({certainty})."


def _rhythm(course: np.ndarray, time: xr.DataArray) -> float | None:
    """Return the frequency in hertz, if most of a course's power lies at one."""
    power = np.abs(np.fft.rfft(course)) ** 2
    peak = int(power.argmax())
    narrow = power[max(0, peak - 1) : peak + 2].sum() > 0.7 * power.sum()
    if time.attrs.get("units") != "s" or peak < _FEWEST_CYCLES or not narrow:
        return None
    return float(np.fft.rfftfreq(len(course), np.diff(time.values).mean())[peak])


def _dominant_trials(loadings: np.ndarray) -> list[int]:
    """Return the trials that hold over half of a component, if they are so few as an artefact's."""
    order = np.argsort(-(loadings**2))
    count = 1 + int(np.searchsorted(np.cumsum(loadings[order] ** 2), np.sum(loadings**2) / 2))
    return (
        order[:count].tolist() if len(loadings) > 4 and count <= max(1, len(loadings) // 25) else []
    )


def timed_components(fit: Fit, agreement: pd.DataFrame) -> list[int]:
    """Return the components whose delays are worth showing: common to chains and to trials."""
    if not fit.decomposition.timing:
        return []
    loadings = fit.factor(slice_dim(fit)).mean(SAMPLE_DIMS)
    return [
        component
        for component in fit.active_components()
        if len(agreement["found_by"][component]) * 2 > fit.posterior.sizes["chain"]
        and (
            slice_dim(fit) == "voxel"
            or not _dominant_trials(loadings.sel(component=component).values)
        )
    ]


def latency_sentence(fit: Fit, component: int, covariate: Any) -> str:
    """Return how much a component's delay varies, and how that goes with a covariate."""
    unit, spreads = time_unit(fit), delay_draws(fit, component).std(axis=1)
    lower, upper = unit.scale * np.quantile(spreads, INTERVAL)
    sentence = (
        f"The delay of component {component} has a standard deviation of "
        f"{unit.format(spreads.mean())} (90% interval {number(lower)} to {number(upper)})"
    )
    if covariate is not None:
        name = covariate.replace("_", " ") if isinstance(covariate, str) else "the covariate"
        sentence += f", and a rank correlation with {name} of "
        sentence += correlation_in_words(fit, component, covariate)
    return f"{sentence}."


def delay_map_sentence(fit: Fit, component: int) -> str:
    """Return how many voxels' delays the data inform, and how far those range."""
    unit, delays = time_unit(fit), delay_map(fit.idata, component)["delay"].dropna("voxel")
    if delays.size < 2:
        return f"The data inform no delay of component {component}."
    lower, upper = np.quantile(delays, INTERVAL)
    return (
        f"The data inform the delay of component {component} in {delays.size} voxels, and 90% of "
        f"those lie between {unit.format(lower)} and {unit.format(upper)}."
    )


def contrast_sentence(fit: Fit, row: Any) -> str:
    """Return one row of `contrast_table`, for a delay, in words."""
    unit = time_unit(fit)
    lower, upper = (number(unit.scale * value) for value in (row.lower, row.upper))
    return (
        f"For {row.coordinate} {row.contrast}, the delay of component {row.component} differs by "
        f"{unit.format(row.mean)} (90% interval {lower} to {upper}; later with probability "
        f"{'above 0.99' if row.p_positive > 0.99 else format(max(row.p_positive, 0.01), '.2f')}"
        f"{' or less' * int(row.p_positive < 0.01)})."
    )


def describe(fit: Fit, component: int, agreement: pd.DataFrame) -> str:
    """Return where and when a component is largest, as the predicate of a sentence."""
    if component in agreement.index:
        fit = fit.select(chain=agreement["found_by"][component])
    clauses: list[str] = []
    places: list[str] = []
    for dim in fit.dims:
        coordinate = fit.data[dim]
        mean = fit.profile(dim).sel(component=component).mean(SAMPLE_DIMS).values
        peak = np.abs(mean).argmax()
        if len(mean) == 1:
            continue
        if dim == plane_dim(fit.data):
            clauses.insert(
                0, f"peaks at {' and '.join(entry_name(fit.data[n], peak) for n in PLANE)}"
            )
        elif dim == "time":
            hertz = None if "frequency" in fit.dims else _rhythm(mean, coordinate)
            when = f"peaks at {entry_name(coordinate, peak)}"
            clauses.insert(0, f"oscillates at {hertz:.3g} Hz" if hertz else when)
        elif grid := grid_of(coordinate):
            places.append(f"({', '.join(f'{mm:z.0f}' for mm in grid.position(peak))}) mm")
        elif axes := image_axes(coordinate):
            places += [f"{name} {coordinate[name].values[peak]:g}" for name in axes]
        elif dim != "trial":
            name = entry_name(coordinate, peak)
            places.append(name if dim in name or dim == "channel" else f"{dim} {name}")
        elif few := _dominant_trials(mean):
            names = [entry_name(coordinate, k) for k in few]
            clauses.append(f"comes mostly from {', '.join(names)}")
    if places:
        clauses.insert(int("time" in fit.data.coords), f"is largest at {', '.join(places)}")
    *others, last = clauses or ["spans the data"]
    return f"{', '.join(others)} and {last}" if others else last


def finding(
    fit: Fit,
    table: pd.DataFrame,
    agreement: pd.DataFrame,
    descriptions: Mapping[int, str],
    own: list[str],
) -> list[str]:
    """Return the opening sentences: how many components, how much they explain, how sure.

    `own` are sentences that only this kind of model has.
    """
    sentences, active = (
        [_order_sentence(fit, bool(agreement["same"].all()))],
        fit.active_components(),
    )
    noise = unit_of(fit.data).format(float(fit.posterior["noise_sd"].mean()))
    if active:
        residual = fit.centred - fit.predict(fit.draws(_AVERAGED_DRAWS))
        explained = 1 - float((residual**2).sum() / (fit.centred**2).sum())
        sentences.append(
            f"The fitted signal explains {_percent(explained)} of the data's sum of squares, and "
            f"the noise has a standard deviation of {noise}."
        )
        sentences.append(f"The strongest, component {active[0]}, {descriptions[active[0]]}.")
    else:
        sentences.append(f"The noise has a standard deviation of {noise}.")
    sentences += own
    if minor := int((table["status"] == "minor").sum()):
        sentences.append(
            f"Not counted: {_count(minor, 'minor component')} with under "
            f"{100 * fit.settings['min_share']:g}% of the signal{' each' * (minor > 1)}."
        )
    shares = fit.posterior["signal_share"].sel(component=active).mean(SAMPLE_DIMS)
    if fit.decomposition.kernel.jumps and (
        faint := int((shares < fit.settings["min_share"]).sum())
    ):
        sentences.append(
            f"The count includes {_count(faint, 'faint component')} with under "
            f"{100 * fit.settings['min_share']:g}% of the signal{' each' * (faint > 1)}."
        )
    agreed = agreement.index[agreement["agree"]].tolist()
    if agreed and fit.posterior.sizes["chain"] > 1:
        subject = (
            "every component" if len(agreed) == len(agreement) else in_words(agreed, "component")
        )
        sentences.append(f"All {fit.posterior.sizes['chain']} chains agree on {subject}.")
    return sentences


def cautions(fit: Fit, agreement: pd.DataFrame, own: list[str], check: xr.Dataset) -> list[str]:
    """Return each reason for care, with what to do about it."""
    found = []
    if fit.posterior.sizes["chain"] == 1:
        found.append("Only one chain was run, so another mode would go unnoticed.")
    if disputed := agreement.index[~agreement["same"]].tolist():
        found.append(
            f"Only some chains found {in_words(disputed, 'component')}: treat that as tentative. "
            "The figures show those chains alone, and the table blends different answers."
        )
    if rough := agreement.index[agreement["same"] & ~agreement["agree"]].tolist():
        found.append(
            f"The chains found {in_words(rough, 'component')} alike but differ in the details, "
            "so the intervals there are not reliable."
        )
    found += other_concerns(fit) + own
    if misfits := [statistic_name(name) for name in check.attrs["misfits"]]:
        found.append(
            "The residuals differ from the fitted noise, so intervals may be too narrow. They "
            f"differ in: {'; '.join(misfits)}."
        )
    if not fit.settings["symmetries"]["order"]:
        found.append(
            "The model's edits tell its components apart, so they keep the model's own order "
            "and are not sorted by strength."
        )
    return found


def statistic_name(name: str) -> str:
    """Return the name of one of `residual_check`'s single numbers, in words."""
    if name.endswith("_correlation"):
        return f"correlation between neighbours along {name.removesuffix('_correlation')}"
    return {"rms": "size (RMS)", "kurtosis": "tails (excess kurtosis)"}[name]
