"""The sparse latent causal model: hidden sources that reach some channels, each at its own lag.

    x[channel, time] = sum_d sum_lag transfer[channel, lag, d] source[time - lag, d] + noise

Each transfer function has a Laplace prior whose rate is learned, and each source has unit norm.

Run: python models/slcm.py [report.html]
"""

import sys

import numpy as np

import bayesfuse as bf


def main(path: str = "reports/slcm.html") -> None:
    data, truth = bf.simulate.slcm((32, 2000), rank=3, snr_db=5, reach=8, random_seed=0)
    idata = bf.sample(bf.models.slcm(data, max_components=6), random_seed=0)

    print(f"Order: {int(bf.model_order(idata).idxmax())} found, {truth.sizes['component']} true")
    for name, edges in bf.edge_table(idata).groupby("source"):
        lags = truth["channel_lag"].sel(channel=edges["target"].to_numpy())
        lags = lags.isel(component=lags.count("channel").argmax("component")).values
        right = np.sum(np.abs(edges["lag"] - (lags - np.nanmin(lags))) < 0.5)
        print(f"{name}: {len(edges)} channels, {right} of them true and at the true lag")
    print("Report:", bf.report(idata, path, title="Three simulated sources"))


if __name__ == "__main__":
    main(*sys.argv[1:])
