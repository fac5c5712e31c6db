"""Bayesian CP: which sources are in an EEG recording, how many, and how sure is that?

    x[channel, time, trial] = sum_d strength[d] a[channel, d] b[time, d] c[trial, d] + noise

Each component's size has a Gamma hyperprior, so surplus components shrink away. The noise's
spectrum, its covariance across channels and its level in each trial are learned with them.

Run: python models/cp.py [report.html]
"""

import sys

import xarray as xr

import bayesfuse as bf


def main(path: str = "reports/cp.html") -> None:
    data, truth = bf.simulate.eeg(random_seed=0)
    idata = bf.sample(bf.models.cp(data, max_components=6), random_seed=0)
    print(bf.summary(idata).to_string(float_format="{:.3g}".format))

    order = int(bf.model_order(idata).idxmax())
    print(f"\nOrder: {order} found, {truth.sizes['component']} true")
    found = idata["posterior"].dataset.isel(component=slice(order)).mean(("chain", "draw"))
    for dim in data.dims if order else ():
        true = truth[f"{dim}_factor"].rename(component="true")
        best = abs(xr.corr(true, found[f"{dim}_factor"], dim)).max("component")
        print(f"Correlation with each true {dim} profile: {best.values.round(3)}")
    print("Report:", bf.report(idata, path, title="Bayesian CP of simulated EEG"))


if __name__ == "__main__":
    main(*sys.argv[1:])
