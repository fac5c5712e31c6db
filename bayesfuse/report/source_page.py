"""What the report on an SLCM has in place of a factor model's profiles."""

from typing import Any

import numpy as np
import pandas as pd

from bayesfuse.data.timebase import time_step
from bayesfuse.posterior.halves import REPLICATED, split_half
from bayesfuse.posterior.sources import edge_table, main_edges
from bayesfuse.report import sources
from bayesfuse.report.html import embed
from bayesfuse.report.labels import number
from bayesfuse.sampling.convergence import in_words
from bayesfuse.sampling.fit import Fit
from bayesfuse.spectral import dtf


def _describe(fit: Fit, edges: pd.DataFrame) -> str:
    """Return what a source reaches, as the predicate of a sentence."""
    if edges.empty:
        return "reaches no channel clearly"
    (scale, unit), main = sources.lag_unit(fit), main_edges(edges)
    strongest = edges["target"].iloc[edges["weight"].to_numpy().argmax()]
    named = strongest if isinstance(strongest, str) else f"channel {strongest}"
    span = np.ptp(main["lag"])
    when = "at once"
    if span >= time_step(fit.data) / 2:
        when = f"over {number(float(f'{scale * span:.2g}'))} {unit}".strip()
    which = "" if len(main) == len(edges) else f" the main {len(main)}"
    count = f"{len(edges)} channel{'s' * (len(edges) != 1)}"
    return f"reaches {count}{',' * bool(which)}{which} {when}, and is largest at {named}"


def _halves_sentence(halves: pd.DataFrame) -> str:
    first, second = halves.attrs["orders"]
    found = f"Fitted apart, the two halves of the data hold {first} and {second} sources"
    if halves.empty:
        return f"{found}."
    similarities = halves["similarity"].dropna()
    span = " to ".join(dict.fromkeys(f"{s:.2f}" for s in similarities.agg(["min", "max"])))
    detail = f" (similarity {span})" if len(similarities) else ""
    return f"{found}, and agree on {halves['replicates'].sum()} of these {len(halves)}{detail}."


def contents(fit: Fit, agreement: pd.DataFrame) -> dict[str, Any]:
    """Return the sentences, cautions, tables and figures about the sources."""
    edges = {
        k: edge_table(fit.select(component=[k], chain=chains).idata, k)
        for k, chains in agreement["found_by"].items()
    }
    page: dict[str, Any] = {
        "descriptions": {k: _describe(fit, own) for k, own in edges.items()},
        "figures": {k: embed(sources.sources(fit.idata, k)) for k in edges},
        "sentences": [],
        "cautions": [],
        "replicated": REPLICATED,
    }
    limit = float(fit.posterior["lag"][-1]) - time_step(fit.data) / 2
    if full := [
        k for k, own in edges.items() if 0 < limit < np.ptp(main_edges(own)["lag"].tolist() or 0)
    ]:
        page["cautions"].append(
            f"The lags of {in_words(full, 'component')} fill the window, so some channels may lie "
            "beyond it. Raise `max_lag` to find out."
        )
    try:
        page["halves"] = halves = split_half(fit.idata)
    except ValueError as error:
        page |= {"halves": None, "why_no_halves": str(error)}
    else:
        page["sentences"].append(_halves_sentence(halves))
        if unstable := halves.index[~halves["replicates"]].tolist():
            page["cautions"].append(
                f"The two halves of the data do not agree on {in_words(unstable, 'component')}: "
                "do not interpret those channels and lags."
            )
    try:
        page["dtf"] = dtf(fit.data)
    except ValueError as error:
        page |= {"dtf": None, "why_no_dtf": str(error)}
    else:
        page["flows"] = embed(sources.flows(fit.idata, page["dtf"]))
    return page
