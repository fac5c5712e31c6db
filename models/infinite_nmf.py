"""Infinite NMF: how many non-negative parts make up a matrix, and how sure is that?

    order ~ Poisson(3)
    x[i, j] = sum_{d < order} strength[d] w[i, d] h[j, d] + noise,  with exponential w and h

Chains start from 1 to 20 components, and jump between orders as they sample.

Run: python models/infinite_nmf.py [report.html]
"""

import sys

import xarray as xr

import bayesfuse as bf


def main(path: str = "reports/infinite_nmf.html") -> None:
    dims = ("feature", "sample")
    data, truth = bf.simulate.cp((100, 120), 6, 3.0, dims=dims, nonnegative=True, random_seed=0)
    idata = bf.sample(bf.models.infinite_nmf(data), random_seed=0)
    probabilities = bf.model_order(idata)
    print(probabilities[probabilities > 0].to_series().round(3).to_string())
    print(bf.move_table(idata).round(3))

    order = int(probabilities.idxmax())
    table = bf.summary(idata, order=order)
    print(table.to_string(float_format="{:.3g}".format))
    print(f"\nOrder: {order} found, {truth.sizes['component']} true")
    found = idata["posterior"].dataset.sel(component=table.index).mean(("chain", "draw"))
    for dim in dims:
        true = truth[f"{dim}_factor"].rename(component="true")
        best = xr.corr(true, found[f"{dim}_factor"], dim).max("component")
        print(f"Correlation with each true {dim} profile: {best.values.round(3)}")
    print("Report:", bf.report(idata, path, title="Infinite NMF of a noisy matrix"))


if __name__ == "__main__":
    main(*sys.argv[1:])
