"""What the report on a model with a factor for each dim says of its components."""

from typing import Any

import pandas as pd

from bayesfuse.posterior import diagnostics
from bayesfuse.posterior.contrasts import contrast_table
from bayesfuse.report import findings, plot
from bayesfuse.report.html import embed
from bayesfuse.report.labels import unit_of
from bayesfuse.report.latency import time_unit
from bayesfuse.sampling.fit import Fit

_OPENING_CONTRASTS = 3


def _timing(fit: Fit, component: int, covariate: Any) -> dict[str, Any]:
    if fit.settings["slice_dim"] == "voxel":
        sentence, figure = (
            findings.delay_map_sentence(fit, component),
            plot.delays(fit.idata, component),
        )
    else:
        sentence = findings.latency_sentence(fit, component, covariate)
        figure = plot.latencies(fit.idata, component, covariate)
    contrasts = contrast_table(fit.idata, component)
    delays = contrasts[contrasts["quantity"] == "delay"][:_OPENING_CONTRASTS]
    return {
        "sentence": sentence,
        "opening": [findings.contrast_sentence(fit, row) for row in delays.itertuples()],
        "figure": embed(figure),
        "filters": embed(plot.filters(fit.idata, component))
        if "trial_filter" in fit.posterior
        else None,
        "contrasts": contrasts,
        "units": {"delay": time_unit(fit), "amplitude": unit_of(fit.data)},
    }


def contents(fit: Fit, agreement: pd.DataFrame, covariate: Any) -> dict[str, Any]:
    """Return the sentences, cautions, tables and figures about the components."""
    idata, degeneracy = fit.idata, diagnostics.degeneracy(fit.idata)
    is_epoched = {"time", "trial"} <= set(fit.dims) and fit.data.sizes["time"] > 1
    timings = {
        component: _timing(fit.select(chain=agreement["found_by"][component]), component, covariate)
        for component in findings.timed_components(fit, agreement)
    }
    return {
        "descriptions": {k: findings.describe(fit, k, agreement) for k in agreement.index},
        "figures": {k: embed(plot.components(idata, k)) for k in agreement.index},
        "sentences": [
            text
            for own in list(timings.values())[:1]
            for text in (own["sentence"], *own["opening"])
        ],
        "cautions": [
            f"Components {pair.first} and {pair.second} largely cancel each other (cosine "
            f"{pair.cosine:.2f}). Their strengths are inflated; read only their sum."
            for pair in degeneracy[degeneracy["degenerate"]].itertuples()
        ],
        "timings": timings,
        "average": embed(plot.average(idata)) if is_epoched and len(agreement) else None,
        "degeneracy": degeneracy,
        "core_consistency": diagnostics.core_consistency(idata),
        "kruskal": None if fit.decomposition.timing else diagnostics.kruskal_condition(idata),
    }
