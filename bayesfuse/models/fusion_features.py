"""What the fusion hypotheses model: each modality's features, or its leading components.

Everything here looks at one modality at a time, so none of it can make two modalities depend.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesfuse.data.modalities import Modalities
from bayesfuse.kernels.adjustment import filled, fit_adjustment

_MOST_EACH = 20
_MOST_IN_ALL = 60
_FEWEST_FREE = 4
# A direction with less than this share of a feature's variance is a redundancy among features.
_REDUNDANT = 1e-5
# One wild value would decide LOO alone. Values stay within this times the third largest deviation.
_WILD = 2.5


class Reduced(NamedTuple):
    """A modality's modelled `values`, (subject, name), and how its `features` load on them."""

    values: np.ndarray
    names: list[str]
    features: list[str]
    loadings: np.ndarray
    unexplained: np.ndarray
    facts: dict[str, float]


def reduce_all(data: Modalities, max_features: int | None) -> dict[str, Reduced]:
    """Return each modality, cut to `max_features` or by default to the root of its subjects."""
    return {name: _reduce(data, name, max_features) for name in data.names}


def _tamed(values: np.ndarray) -> np.ndarray:
    seen = ~np.isnan(values)
    centre = np.nanmedian(np.where(seen.any(axis=0), values, 0.0), axis=0)
    deviations = np.where(seen, np.abs(values - centre), 0.0)
    bound = _WILD * np.partition(deviations, -3, axis=0)[-3]
    return np.clip(values, centre - bound, centre + bound)


def _reduce(data: Modalities, name: str, max_features: int | None) -> Reduced:
    has = data.present[name].to_numpy()
    raw, design = data[name].to_numpy()[has], data.design.to_numpy()[has]
    free = len(raw) - np.linalg.matrix_rank(design)
    if free < _FEWEST_FREE:
        raise ValueError(
            f"Only {len(raw)} subjects have {name!r}, too few beside the {design.shape[1]} terms "
            "for classes, sites and covariates. Leave that modality out."
        )
    values = _tamed(raw)
    adjustment = fit_adjustment(values, design)
    if not (varying := np.flatnonzero(adjustment.gain)).size:
        raise ValueError(f"No feature of {name!r} varies within the classes. Leave it out.")
    clipped = np.sum(np.abs(values - raw)[:, varying] > 0)
    values, adjustment = values[:, varying], adjustment.take(varying)
    features, residuals = data[name].columns[varying].tolist(), adjustment.apply(values, design)
    scaled = (values - adjustment.mean) * adjustment.gain
    _, singular, directions = np.linalg.svd(filled(residuals), full_matrices=False)
    variances = singular**2 / len(raw)
    usual = min(math.ceil(math.sqrt(len(raw))), _MOST_EACH, max(_MOST_IN_ALL // len(data.names), 2))
    width = min(max_features or usual, free // 2, int(np.sum(variances > _REDUNDANT)))
    names, loadings, unexplained = features, np.eye(width), np.zeros(width)
    if width < len(features):
        names, size = [f"PC{i + 1}" for i in range(width)], np.sqrt(variances[:width].mean())
        basis = directions[:width].T
        basis = basis * np.sign(basis[np.abs(basis).argmax(axis=0), np.arange(width)])
        fitted = (design - adjustment.centre) @ adjustment.effects * adjustment.gain
        scaled, loadings = (fitted + filled(residuals)) @ basis / size, basis * size
        unexplained = np.maximum(1 - basis**2 @ variances[:width], 0.0)
    modelled = np.full((len(data), width), np.nan)
    modelled[has] = scaled
    facts = {
        "modelled": width,
        "features": len(features),
        "constant": raw.shape[1] - len(features),
        "variance_kept": float(variances[:width].sum() / variances.sum()),
        "clipped": int(clipped),
    }
    return Reduced(modelled, names, features, loadings, unexplained, facts)
