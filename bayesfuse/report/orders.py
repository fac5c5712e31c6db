"""Figures of the order's posterior, and of how the chains moved between orders."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesfuse.report.style import COLOURS, WIDTH
from bayesfuse.sampling.convergence import order_shares
from bayesfuse.sampling.fit import Fit

# Chains' lines are set apart by up to this much, or those at one order would hide each other.
_SPREAD = 0.3


def draw_order_shares(ax: Axes, fit: Fit, label: str) -> None:
    """Draw the share of draws at each order, as bars stacked by chain."""
    shares, height = order_shares(fit), 0.0
    for part in shares / len(shares):
        name = str(part["chain"].item())
        ax.bar(part["order"], part, bottom=height, label=name, edgecolor="white", lw=0.5)
        height = height + part.values
    ax.set(xlabel=label, ylabel="share of draws", ylim=(0, 1.02), title="Order")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if 1 < len(shares) <= len(COLOURS):
        ax.legend(title="chain", handlelength=0.8, labelspacing=0.2)


def order_paths(idata: xr.DataTree) -> Figure:
    """Return a figure of each chain's order from draw to draw, beside the shares of all."""
    fit = Fit(idata)
    orders = fit.posterior["order"]
    figure, (left, right) = plt.subplots(1, 2, figsize=(WIDTH, 2.8), width_ratios=(2, 1))
    firsts = idata["sample_stats"].to_dataset().get("first_order")
    offsets = _SPREAD * (np.arange(len(orders)) - (len(orders) - 1) / 2) / len(orders)
    for path, offset in zip(orders, offsets, strict=True):
        start = "" if firsts is None else f" from {firsts.sel(chain=path['chain']).values[0]}"
        label = f"{path['chain'].item()}{start}"
        left.step(path["draw"], path + offset, where="mid", linewidth=0.9, label=label)
    low, high = int(orders.min()), int(orders.max())
    left.set(xlabel="draw", ylabel="components", ylim=(low - 0.6, high + 1.4))
    left.set_title("Each chain's order, and where its warm-up began")
    left.yaxis.set_major_locator(MaxNLocator(integer=True))
    left.margins(x=0)
    if len(orders) <= len(COLOURS):
        left.legend(ncols=4, loc="upper left", handlelength=1, columnspacing=1)
    draw_order_shares(right, fit, "components")
    right.set_xlim(max(low - 2.5, -0.6), high + 2.5)
    return figure
