import numpy as np
import pymc as pm
import pytest
from proof_cases import draw_prior, model_of, signal_of
from scipy import stats

import bayesfuse as bf
from bayesfuse.kernels.cp_state import from_values
from bayesfuse.models.graphs import UNCOMPILED
from bayesfuse.models.record import blueprint_of

DATA = bf.simulate.cp((4, 12, 10), 2, random_seed=0).data


@pytest.mark.parametrize(
    ("data", "options"),
    [(DATA, {}), (DATA.where(DATA < 2), {}), (DATA.where(DATA < 2), {"noise": "white"})],
)
def test_pymc_tools_work_with_default_priors(data, options):
    model = bf.models.cp(data, 3, **options)
    assert model.named_vars_to_dims["time_factor"] == ("time", "component")
    assert np.isfinite(model.compile_logp(mode=UNCOMPILED)(model.initial_point()))
    prior = pm.sample_prior_predictive(
        20, model=model, random_seed=0, compile_kwargs={"mode": UNCOMPILED}
    )
    assert prior["prior"]["strength"].shape == (1, 20, 3)
    assert all(np.isfinite(draws).all() for draws in prior["prior_predictive"].data_vars.values())


@pytest.mark.parametrize("name", ["learned", "sources"])
def test_learned_noise_is_a_normalised_gaussian_of_the_named_sd(name):
    """The density and the random draws both match a dense normal with the kernel's covariance."""
    model = model_of(name)
    problem = blueprint_of(model).problem
    draws = draw_prior(model, [*model.free_RVs, *model.deterministics, model["x"]], 400)
    whitened = []
    for k in range(400):
        values = {key: drawn[k] for key, drawn in draws.items()}
        noise = from_values(problem, values).noise
        residual = (values["x"] - signal_of(values, DATA.dims)) / problem.scale
        arranged = residual.transpose(np.argsort(problem.user_order))
        whitened.append(np.sqrt(noise.precision) * noise.whiten(arranged))
    assert stats.kstest(np.ravel(whitened), "norm").pvalue > 1e-3

    cells = np.eye(arranged.size).reshape(-1, *arranged.shape)
    precision = noise.precision * np.array([noise.weigh(cell).ravel() for cell in cells])
    covariance = problem.scale**2 * np.linalg.inv(precision)
    first_sample = np.diag(covariance).reshape(arranged.shape)[..., 0]
    assert values["noise_sd"] == pytest.approx(np.sqrt(first_sample.mean()))
    sd = values["noise_sd"] / problem.scale
    assert noise.with_precision(1.0).with_sd(sd).precision == pytest.approx(noise.precision)
    logp = pm.logp(model["x"], values["x"]).eval(
        {rv: values[rv.name] for rv in model.free_RVs}, mode=UNCOMPILED, on_unused_input="ignore"
    )
    dense = stats.multivariate_normal(cov=covariance)
    assert logp == pytest.approx(dense.logpdf(problem.scale * arranged.ravel()))


@pytest.mark.parametrize(
    ("sizes", "missing", "expected"),
    [
        ({"channel": 4, "time": 20, "trial": 12}, 0.0, "covariance sources variance"),
        ({"channel": 4, "time": 20, "trial": 12}, 0.1, "covariance autoregressive variance"),
        ({"channel": 4, "time": 40, "trial": 5}, 0.0, "covariance autoregressive variance"),
        ({"voxel": 4, "time": 40, "run": 5}, 0.0, "variance autoregressive white"),
        ({"channel": 400, "time": 8, "trial": 5}, 0.0, "variance autoregressive variance"),
        ({"channel": 20, "time": 40, "trial": 9}, 0.9, "variance white variance"),
        ({"channel": 20, "time": 40}, 0.0, "variance white"),
        ({"channel": 1, "time": 40, "trial": 20}, 0.0, "white autoregressive variance"),
        ({"channel": 4, "time": 8, "trial": 5}, 0.0, "white white white"),
        ({"a": 4, "b": 40, "c": 5}, 0.0, "white white white"),
    ],
)
def test_automatic_noise(sizes, missing, expected):
    data = bf.simulate.cp(list(sizes.values()), 1, dims=sizes, missing=missing, random_seed=0).data
    assert list(blueprint_of(bf.models.cp(data)).settings["noise"].values()) == expected.split()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA.where(DATA < 2, np.inf), {}, "infinite"),
        (DATA[:, :0], {}, "empty"),
        (DATA * np.nan, {}, "missing"),
        (DATA[0, :, 0], {}, "at least 2 dims"),
        (DATA[:1, :, :1], {}, "one-dimensional"),
        (DATA, {"nonnegative": ["trials"]}, "nonnegative.*trials.*trial"),
        (DATA, {"noise": {"sensor": "variance"}}, "noise.*sensor"),
        (DATA, {"noise": "pink"}, "noise.*pink"),
        (DATA, {"noise": {"channel": "covariance", "trial": "covariance"}}, "one dim only"),
        (DATA, {"prior": "cauchy"}, "prior.*cauchy"),
        (DATA, {"max_components": 0}, "max_components"),
        (DATA, {"max_components": 2.5}, "max_components"),
        (DATA, {"max_components": 1000}, "max_components.*200"),
    ],
)
def test_bad_arguments_are_refused_at_once(data, options, message):
    with pytest.raises(ValueError, match=message):
        bf.models.cp(data, **options)


def test_bad_hyperprior_is_refused():
    with pytest.raises(ValueError, match="noise_rate"):
        bf.models.Hyperpriors(noise_rate=-1.0)
