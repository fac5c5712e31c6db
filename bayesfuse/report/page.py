"""The report on a decomposition."""

from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import xarray as xr

from bayesfuse.posterior import diagnostics
from bayesfuse.posterior.components import INTERVAL, summary
from bayesfuse.posterior.latency import covariate_values, require_delays
from bayesfuse.posterior.residuals import residual_check
from bayesfuse.report import findings, plot
from bayesfuse.report.html import embed, write
from bayesfuse.report.labels import unit_of
from bayesfuse.report.latency import usual_covariate
from bayesfuse.sampling.convergence import chain_agreement
from bayesfuse.sampling.fit import Fit


def _residual_rows(fit: Fit, check: xr.Dataset) -> list[dict[str, Any]]:
    rows = []
    for name, statistic in check.data_vars.items():
        if statistic.ndim == 2:
            show = unit_of(fit.data).format if name == "rms" else "{:z.2f}".format
            observed, replicated = statistic.values.T
            rows.append(
                {
                    "name": findings.statistic_name(str(name)),
                    "observed": show(observed.mean()),
                    "expected": " to ".join(map(show, np.quantile(replicated, INTERVAL))),
                    "misfit": name in check.attrs["misfits"],
                }
            )
    return rows


def _timing(fit: Fit, component: int, covariate: Any) -> dict[str, Any]:
    has_filters = "trial_filter" in fit.posterior
    return {
        "sentence": findings.latency_sentence(fit, component, covariate),
        "figure": embed(plot.latencies(fit.idata, component, covariate)),
        "filters": embed(plot.filters(fit.idata, component)) if has_filters else None,
    }


def _contents(fit: Fit, covariate: Any) -> dict[str, Any]:
    idata = fit.idata
    table, agreement = summary(idata), chain_agreement(idata)
    degeneracy, check = diagnostics.degeneracy(idata), residual_check(idata)
    shown = table.loc[agreement.index]
    is_epoched = {"time", "trial"} <= set(fit.dims) and fit.data.sizes["time"] > 1
    noise_draws = fit.posterior["noise_sd"].values
    timings = {
        component: _timing(fit.select(chain=agreement["found_by"][component]), component, covariate)
        for component in findings.timed_components(fit, agreement)
    }
    return {
        "fit": fit,
        "unit": unit_of(fit.data),
        "missing": float(fit.data.isnull().mean()),
        "finding": findings.finding(
            fit, table, agreement, [t["sentence"] for t in timings.values()]
        ),
        "cautions": findings.cautions(fit, agreement, degeneracy, check),
        "table": table[table["status"] != "surplus"],
        "surplus": int((table["status"] == "surplus").sum()),
        "components": [
            {
                "row": row,
                "description": findings.describe(fit, component, agreement),
                "verdict": agreement["verdict"].get(component, ""),
                "figure": embed(plot.components(idata, component)),
                "timing": timings.get(component),
            }
            for component, row in zip(shown.index, shown.itertuples(), strict=True)
        ],
        "figures": {
            "average": embed(plot.average(idata)) if is_epoched and len(shown) else None,
            "order": embed(plot.order(idata)),
            "sparsity": embed(plot.sparsity(idata)),
            "traces": embed(plot.traces(idata)),
            "residuals": embed(plot.residuals(idata, check)),
        },
        "noise_ess": float(az.ess(noise_draws, chain_axis=0, draw_axis=1)),
        "degeneracy": degeneracy,
        "core_consistency": diagnostics.core_consistency(idata),
        "kruskal": None if fit.decomposition.timing else diagnostics.kruskal_condition(idata),
        "residuals": _residual_rows(fit, check),
    }


def write_page(idata: xr.DataTree, path: Path, title: str | None, covariate: Any) -> Path:
    """Render a fit's report to `path`."""
    fit = Fit(idata)
    if covariate is not None:
        require_delays(fit)
        covariate_values(fit, covariate)
    elif fit.decomposition.timing:
        covariate = usual_covariate(fit)
    return write(
        path, "fit.html", title or fit.decomposition.title, lambda: _contents(fit, covariate)
    )
