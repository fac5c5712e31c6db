"""Convolutive CP: a response that recurs, or changes its shape, from trial to trial.

    x[channel, time, trial] = sum_d strength[d] a[channel, d]
                              sum_lag b_d(time - lag) f[trial, lag, d] + noise

Every coefficient of the filters f has a learned precision, so that most shrink away. Here each
trial holds one response twice, which one delay for each trial cannot describe.

Run: python models/conv_cp.py [report.html]
"""

import sys

import numpy as np

import bayesfuse as bf


def main(path: str = "reports/conv_cp.html") -> None:
    data, truth = bf.simulate.echoes(random_seed=0)
    models = {
        "conv-CP": bf.models.conv_cp(data, max_components=3, max_lag=0.25),
        "shift-CP, one component": bf.models.shift_cp(data, max_components=1, max_delay=0.2),
    }
    fits = {name: bf.sample(model, random_seed=0) for name, model in models.items()}
    for name, idata in fits.items():
        error = np.linalg.norm(bf.reconstruct(idata) - truth["signal"])
        print(
            f"{name}: order {int(bf.model_order(idata).idxmax())}, "
            f"relative error {error / np.linalg.norm(truth['signal']):.3f}"
        )
    print(bf.compare(fits).to_string())
    print("Report:", bf.report(fits["conv-CP"], path, title="Convolutive CP of two echoes"))


if __name__ == "__main__":
    main(*sys.argv[1:])
