"""Proof 4: over data sets drawn from the model, 90% intervals hold the truth 90% of the time."""

import numpy as np
import pymc as pm
import pytest
from proof_cases import ALL_CASES, MAIN_CASES, MAIN_LAGGED_CASES, draw_prior, flattened, signals_of

import bayesfuse as bf
from bayesfuse.kernels.cp_state import from_values
from bayesfuse.kernels.observation import IMPUTED
from bayesfuse.models.record import blueprint_of

DATA_SETS = 120
SIZES = (("channel", 5), ("time", 12), ("trial", 6))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*already observed")
@pytest.mark.parametrize("name", MAIN_CASES | MAIN_LAGGED_CASES)
def test_intervals_cover(name):
    case = ALL_CASES[name]._replace(sizes=SIZES)
    model, rng = case.model(), np.random.default_rng(0)
    problem = blueprint_of(model).problem._replace(gaps=None)
    variables = [v for v in model.free_RVs + model.deterministics if v.name not in ("x", IMPUTED)]
    prior, covered = draw_prior(model, variables, DATA_SETS), []
    for k in range(DATA_SETS):
        truth = {key: values[k] for key, values in prior.items()}
        state = from_values(problem, truth)
        data = problem.scale * (state.signal() + state.noise.draw(rng)).transpose(
            problem.user_order
        )
        # Building anew would estimate another unmixing matrix, and so give another model.
        fitted = pm.observe(model, {"x": data}) if "sources" in name else case.model(data)
        idata = bf.sample(
            fitted,
            tune=100,
            chains=1,
            random_seed=k,
            progressbar=False,
            compute_convergence_checks=False,
        )
        draws, signal = (
            flattened(idata),
            signals_of(idata, {n: v[None] for n, v in truth.items()})[0],
        )
        pairs = [
            (signals_of(idata, draws), signal),
            (draws["noise_sd"], truth["noise_sd"]),
            (draws["strength"].max(axis=-1), truth["strength"].max()),
        ]
        if "delay" in draws:
            strongest = np.take_along_axis(
                draws["delay"], draws["strength"].argmax(1)[:, None, None], 2
            )
            pairs.append((strongest[..., 0], truth["delay"][:, truth["strength"].argmax()]))
        bounds = [(np.quantile(values, [0.05, 0.95], axis=0), true) for values, true in pairs]
        covered.append([np.mean((low < true) & (true < high)) for (low, high), true in bounds])
    coverage, error = np.mean(covered, axis=0), np.std(covered, axis=0) / np.sqrt(DATA_SETS)
    print(f"{name}: coverage of cells, noise_sd, top strength, its delays: {coverage.round(3)}")
    # Quantiles of a finite run are a little too narrow.
    assert np.all(np.abs(coverage - 0.9) < 3.5 * error + 0.005)
