"""Proof 3: bf.sample and NUTS agree on quantities that no symmetry changes."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from proof_cases import CASES, MAIN_CASES, signal_of

import bayesfuse as bf


def invariants(idata, dims):
    posterior = idata["posterior"]
    signal = signal_of(posterior, dims)
    cells = signal.reshape(*signal.shape[:2], -1)
    strengths = np.sort(posterior["strength"].values, axis=-1)
    noise = [posterior[name].values for name in posterior.data_vars if "noise" in name]
    noise = [values.reshape(*values.shape[:2], -1) for values in noise]
    return np.arcsinh(np.concatenate([cells, cells**2, strengths, *noise], axis=-1))


def mean_and_error(draws):
    return draws.mean(axis=(0, 1)), az.mcse(draws, chain_axis=0, draw_axis=1)


@pytest.mark.parametrize(
    "name",
    [
        name if name in MAIN_CASES else pytest.param(name, marks=pytest.mark.slow)
        for name in CASES
        if name != "matrix"  # Its draws are rotated, which changes the strengths.
    ],
)
def test_agrees_with_nuts(name):
    model, dims = CASES[name].model(), [dim for dim, _ in CASES[name].sizes]
    options = {"chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
    options["compute_convergence_checks"] = False
    ours = bf.sample(model, 2000, sweeps=1, **options)
    nuts = pm.sample(1200, tune=500, model=model, nuts_sampler="pymc", target_accept=0.9, **options)
    nuts["posterior"] = nuts["posterior"].dataset[
        [name for name in ours["posterior"].data_vars if name in nuts["posterior"]]
    ]
    (ours_mean, ours_error), (nuts_mean, nuts_error) = (
        mean_and_error(invariants(idata, dims)) for idata in (ours, nuts)
    )
    scores = (ours_mean - nuts_mean) / np.hypot(ours_error, nuts_error)
    assert np.abs(scores).max() < 4.5
    assert np.sqrt(np.mean(scores**2)) < 1.6
