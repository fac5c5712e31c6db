"""Shift-CP: when did each response come in each trial, and does that follow the reaction time?

    x[channel, time, trial] = sum_d strength[d] a[channel, d] c[trial, d]
                              b_d(time - delay[trial, d]) + noise

Delays are continuous, and each component learns how widely its own are spread. Reaction times
take no part in the fit.

Run: python models/shift_cp.py [report.html]
"""

import sys

import numpy as np

import bayesfuse as bf


def main(path: str = "reports/shift_cp.html") -> None:
    data, truth = bf.simulate.eeg(n_trials=60, snr_db=5.0, delay_sd=0.04, random_seed=0)
    idata = bf.sample(bf.models.shift_cp(data, max_components=4, max_delay=0.2), random_seed=0)
    print(bf.summary(idata).to_string(float_format="{:.3g}".format))
    print(f"\nOrder: {int(bf.model_order(idata).idxmax())} found, {truth.sizes['component']} true")

    trials, true = bf.trial_table(idata, 0), truth["delay"].sel(component=0).values
    error = np.median(abs(trials["delay"] - true))
    covered = np.mean((trials["delay_lower"] < true) & (true < trials["delay_upper"]))
    print(f"Delays of component 0 spread by {1e3 * true.std():.0f} ms")
    print(f"Their median error is {1e3 * error:.1f} ms, and 90% intervals cover {covered:.0%}")
    correlation = bf.delay_correlation(idata, "reaction_time").sel(component=0)
    lower, upper = np.quantile(correlation, [0.05, 0.95])
    print(f"Their rank correlation with reaction time lies between {lower:.2f} and {upper:.2f}")
    print("Report:", bf.report(idata, path, title="Single-trial latencies in simulated EEG"))


if __name__ == "__main__":
    main(*sys.argv[1:])
