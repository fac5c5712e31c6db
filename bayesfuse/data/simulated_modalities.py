"""Simulated modalities whose dependence is known."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesfuse.data.arguments import check_choice, check_counts
from bayesfuse.data.modalities import Modalities

_STRONG_DIRECTIONS = 10


class SimulatedModalities(NamedTuple):
    """Simulated `data`, and the `truth` that made them."""

    data: Modalities
    truth: xr.Dataset


def modalities(
    n_subjects: int = 86,
    widths: Sequence[int] | Mapping[str, int] = (10, 10),
    level: str = "late",
    *,
    n_classes: int = 2,
    effect: float = 0.4,
    correlation: float = 0.7,
    n_factors: int = 1,
    missing: float = 0.0,
    random_seed: int | np.random.Generator | None = None,
) -> SimulatedModalities:
    """Simulate tables of features that depend on a label and, or not, on each other.

    Each modality is normal noise with up to ten strong directions of its own, plus a mean for each
    class. The modalities share none of those directions ("late"), the strongest `n_factors`
    ("intermediate"), or all ("early").

    Parameters
    ----------
    n_subjects : int
    widths : sequence or mapping
        Each modality's number of features, and its name if this is a mapping.
    level : {"late", "intermediate", "early"}
    n_classes : int
    effect : float
        The sd of the class means of each modality's first ten features; the noise's is about 1.
    correlation : float
        The correlation between two modalities along each direction that they share.
    n_factors : int
    missing : float
        The share of subjects who lack the last modality.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    SimulatedModalities
        The truth has the `class_means`, each feature's `loadings` on the shared factors, and the
        attributes `level` and `correlation`.
    """
    check_choice(("late", "intermediate", "early"), level=level)
    check_counts(2, n_classes=n_classes, n_subjects=n_subjects)
    check_counts(n_factors=n_factors)
    if not (0 <= correlation < 1 and 0 <= missing < 1):
        raise ValueError("`correlation` and `missing` must be from 0 to below 1.")
    rng = np.random.default_rng(random_seed)
    if not isinstance(widths, Mapping):
        widths = dict(zip((f"modality{j}" for j in itertools.count(1)), widths, strict=False))
    rank = {"late": 0, "intermediate": n_factors, "early": _STRONG_DIRECTIONS}[level]
    rank = min(rank, _STRONG_DIRECTIONS, *widths.values())
    index = pd.RangeIndex(1, n_subjects + 1, name="subject")
    labels = rng.permutation(np.arange(n_subjects) % n_classes)
    factors = rng.normal(size=(n_subjects, rank))
    tables, means, loadings = {}, [], []
    for name, width in widths.items():
        strong = min(width, _STRONG_DIRECTIONS)
        basis = np.linalg.qr(rng.normal(size=(width, strong)))[0]
        mixing = basis * np.sqrt(0.3 + width / 4 / np.arange(1, strong + 1))
        scores, noise = rng.normal(size=(n_subjects, strong)), rng.normal(size=(n_subjects, width))
        scores[:, :rank] = (
            np.sqrt(1 - correlation) * scores[:, :rank] + np.sqrt(correlation) * factors
        )
        means.append(rng.normal(0, effect, (n_classes, width)) * (np.arange(width) < strong))
        loadings.append(np.sqrt(correlation) * mixing[:, :rank])
        values = means[-1][labels] + scores @ mixing.T + (noise - noise @ basis @ basis.T) / 2
        tables[name] = pd.DataFrame(values, index, [f"x{i + 1}" for i in range(width)])
    tables[name].iloc[rng.permutation(n_subjects)[: round(missing * n_subjects)]] = np.nan
    places = tuple(f"subject {subject}" for subject in index)
    labelled = pd.Series(labels, index, name="label")
    data = Modalities(tables, labelled, pd.DataFrame(index=index), None, None, (), places)
    truth = xr.Dataset(
        {
            "class_means": (("label", "feature"), np.hstack(means)),
            "loadings": (("feature", "factor"), np.vstack(loadings)),
        },
        {"feature": data.X.columns.tolist()},
        {"level": level, "correlation": correlation * bool(rank)},
    )
    return SimulatedModalities(data, truth)
