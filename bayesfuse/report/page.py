"""The report on a decomposition."""

from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import xarray as xr

from bayesfuse.posterior.components import INTERVAL, summary
from bayesfuse.posterior.latency import covariate_values, require_delays
from bayesfuse.posterior.orders import move_table
from bayesfuse.posterior.residuals import residual_check
from bayesfuse.report import factor_page, findings, plot, source_page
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


def _contents(fit: Fit, covariate: Any) -> dict[str, Any]:
    idata = fit.idata
    table, agreement, check = summary(idata), chain_agreement(idata), residual_check(idata)
    if fit.decomposition.parts:
        own = source_page.contents(fit, agreement)
    else:
        own = factor_page.contents(fit, agreement, covariate)
    noise_draws = fit.posterior["noise_sd"].values
    return {
        "fit": fit,
        "own": own,
        "unit": unit_of(fit.data),
        "missing": float(fit.data.isnull().mean()),
        "finding": findings.finding(fit, table, agreement, own["descriptions"], own["sentences"]),
        "cautions": findings.cautions(fit, agreement, own["cautions"], check),
        "table": table[table["status"] != "surplus"],
        "surplus": int((table["status"] == "surplus").sum()),
        "components": [
            {
                "row": row,
                "description": own["descriptions"][row.Index],
                "verdict": agreement["verdict"][row.Index],
                "figure": own["figures"][row.Index],
            }
            for row in table.loc[agreement.index].itertuples()
        ],
        "figures": {
            "order": embed(plot.order(idata)),
            "sparsity": embed(plot.sparsity(idata)),
            "traces": embed(plot.traces(idata)),
            "residuals": embed(plot.residuals(idata, check)),
        },
        "moves": move_table(idata) if fit.decomposition.kernel.jumps else None,
        "noise_ess": float(az.ess(noise_draws, chain_axis=0, draw_axis=1)),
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
    template = "sources.html" if fit.decomposition.parts else "factors.html"
    return write(
        path, template, title or fit.decomposition.title, lambda: _contents(fit, covariate)
    )
