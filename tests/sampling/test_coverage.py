"""Proof 4: over data sets drawn from the model, 90% intervals hold the truth 90% of the time."""

import numpy as np
import pymc as pm
import pytest
from proof_cases import MAIN_CASES, draw_prior, signal_of

import bayesfuse as bf
from bayesfuse.kernels.cp_state import IMPUTED, from_values
from bayesfuse.models.record import blueprint_of

DATA_SETS = 120
SIZES = (("channel", 5), ("time", 12), ("trial", 6))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*already observed")
@pytest.mark.parametrize("name", MAIN_CASES)
def test_intervals_cover(name):
    case = MAIN_CASES[name]._replace(sizes=SIZES)
    dims, model, rng = [dim for dim, _ in SIZES], case.model(), np.random.default_rng(0)
    problem = blueprint_of(model).problem._replace(gaps=None)
    variables = [v for v in model.free_RVs + model.deterministics if v.name not in ("x", IMPUTED)]
    prior, covered = draw_prior(model, variables, DATA_SETS), []
    for k in range(DATA_SETS):
        truth = {key: values[k] for key, values in prior.items()}
        signal = signal_of(truth, dims)
        noise = from_values(problem, truth).noise.draw(rng).transpose(problem.user_order)
        data = signal + problem.scale * noise
        # Building anew would estimate another unmixing matrix, and so give another model.
        fitted = pm.observe(model, {"x": data}) if name == "sources" else case.model(data)
        posterior = bf.sample(
            fitted,
            tune=100,
            chains=1,
            random_seed=k,
            progressbar=False,
            compute_convergence_checks=False,
        )["posterior"]
        pairs = [
            (signal_of(posterior, dims), signal),
            (posterior["noise_sd"].values, truth["noise_sd"]),
            (posterior["strength"].values.max(axis=-1), truth["strength"].max()),
        ]
        bounds = [(np.quantile(draws, [0.05, 0.95], axis=(0, 1)), true) for draws, true in pairs]
        covered.append([np.mean((low < true) & (true < high)) for (low, high), true in bounds])
    coverage, error = np.mean(covered, axis=0), np.std(covered, axis=0) / np.sqrt(DATA_SETS)
    print(f"{name}: cells, noise_sd and top strength are covered {coverage.round(3)}")
    # Quantiles of a finite run are a little too narrow.
    assert np.all(np.abs(coverage - 0.9) < 3.5 * error + 0.005)
