"""The builders of shift-CP and convolutive CP."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from proof_cases import draw_prior, model_of
from scipy.signal import butter, sosfiltfilt

import bayesfuse as bf
from bayesfuse.kernels import lags
from bayesfuse.kernels.matching import Symmetries
from bayesfuse.models.record import blueprint_of

DATA = bf.simulate.shift_cp((3, 50, 6), 1, random_seed=0).data
BUILDERS = pytest.mark.parametrize("builder", [bf.models.shift_cp, bf.models.conv_cp])


def reach_of(model):
    return blueprint_of(model).problem.timing.prior.bound


def test_delays_are_named_and_have_mean_zero():
    model = model_of("shift")
    assert model.named_vars_to_dims["delay"] == ("trial", "component")
    delays = draw_prior(model, [model["delay"]], 20)["delay"]
    np.testing.assert_allclose(delays.mean(axis=1), 0, atol=1e-12)
    assert model_of("conv").named_vars_to_dims["trial_filter"] == ("trial", "lag", "component")
    np.testing.assert_allclose(model_of("conv").coords["lag"], [0.0, 0.25, 0.5])


@pytest.mark.parametrize("name", ["shift-sources", "conv"])
def test_pymc_can_use_the_model(name):
    model = model_of(name)
    prior = pm.sample_prior_predictive(
        5, model=model, random_seed=0, compile_kwargs={"mode": "FAST_COMPILE"}
    )
    assert np.isfinite(prior["prior_predictive"]["x"]).all()


def test_max_delay_is_in_the_units_of_time():
    assert reach_of(bf.models.shift_cp(DATA, max_delay=0.1)) == pytest.approx(5)
    assert reach_of(bf.models.shift_cp(DATA)) == pytest.approx(10)
    assert reach_of(bf.models.shift_cp(DATA.drop_vars("time"), max_delay=3)) == 3
    durations = DATA.assign_coords(time=pd.to_timedelta(20 * np.arange(50), "ms"))
    assert reach_of(bf.models.shift_cp(durations, max_delay=0.1)) == pytest.approx(5)
    rounded = DATA.assign_coords(time=np.round(np.arange(50) / 128, 3))
    assert reach_of(bf.models.shift_cp(rounded, max_delay=0.1)) == pytest.approx(12.8, rel=0.01)


@BUILDERS
@pytest.mark.parametrize(
    ("data", "span", "message"),
    [
        (DATA.rename(time="sample"), None, "needs a dim named 'time'"),
        (DATA.drop_vars("time"), 0.2, "only counts samples"),
        (DATA.drop_isel(time=20), 0.2, r"uneven: its steps run from 0.02 to 0.04"),
        (DATA.isel(time=slice(None, None, -1)), 0.2, "must increase"),
        (DATA.assign_coords(time=[f"t{k}" for k in range(50)]), 0.2, "holds labels"),
        (DATA, 1.5, r"is 1.5, but the epoch is only 0.98 long"),
        (DATA, 200, "units of the `time` coordinate"),
        (DATA.assign_coords(time=1000 * DATA["time"]), 0.2, "samples are 20 apart"),
        (DATA, -0.1, "must be a positive number"),
        (DATA, float("nan"), "must be a positive number"),
        (DATA.rename(trial="epoch"), 0.2, r"no such dim.*'epoch'"),
        (DATA.rename(channel="lag"), 0.2, "its own dim 'lag'"),
        (DATA.isel(trial=[0]), 0.2, "2 or more"),
    ],
)
def test_bad_times_and_dims_are_refused(builder, data, span, message):
    with pytest.raises(ValueError, match=message):
        builder(data, 2, span)


def test_delays_cannot_run_along_time_or_along_the_sources():
    with pytest.raises(ValueError, match="Set `delay_dim` to one of"):
        bf.models.shift_cp(DATA, delay_dim="time")
    with pytest.raises(ValueError, match="Use 'autoregressive'"):
        bf.models.shift_cp(
            DATA, delay_dim="channel", noise={"channel": "covariance", "time": "sources"}
        )


@pytest.mark.parametrize(("cycles_a_sample", "error"), [(1 / 7, 0.001), (1 / 4, 0.025)])
def test_fractional_delays_are_as_exact_as_stated(cycles_a_sample, error):
    samples = np.arange(60.0)
    for delay in (-3.5, 0.3, 2.0):
        found = lags.delayed(np.sin(2 * np.pi * cycles_a_sample * samples), delay)
        expected = np.sin(2 * np.pi * cycles_a_sample * (samples - delay))
        assert np.abs(found - expected)[10:-10].max() < error


def test_only_an_emptied_band_is_dithered():
    def dither_of(data):
        return blueprint_of(bf.models.shift_cp(data, 1)).problem.dither

    eeg = bf.simulate.eeg(12, random_seed=0).data
    assert dither_of(eeg) is None
    assert dither_of(bf.simulate.shift_cp(snr_db=80.0, random_seed=0).data) is None
    assert dither_of(bf.simulate.shift_cp((1, 128, 30), 1, 30.0, random_seed=0).data) is None
    filtered = eeg.copy(data=sosfiltfilt(butter(8, 0.4, output="sos"), eeg.values, axis=1))
    dither = dither_of(filtered - filtered.mean("channel"))
    assert 0.01 < dither.std() / filtered.std() < 0.25
    assert np.abs(dither.sum(axis=1)).max() < 1e-6 * dither.std()


def test_filters_that_cancel_do_not_outrank_a_stronger_component():
    data = bf.simulate.echoes((3, 50, 6), random_seed=0).data
    blueprint = blueprint_of(bf.models.conv_cp(data, 2, 0.02, noise="white"))
    problem = blueprint.problem
    draws = {n: v[None] for n, v in blueprint.decomposition.kernel.rehearse(problem).items()}
    draws["precision"], draws["time_weights"][:], draws["channel_weights"][:] = (
        np.ones((1, 2)),
        1,
        1,
    )
    draws["trial_weights"][:] = [[5, 1], [-5, 1]]
    names = {"precision", "time_weights", "channel_weights", "trial_weights"}
    aligned = blueprint.decomposition.relabel(problem, draws, names, Symmetries())
    assert np.abs(aligned["trial_weights"][..., 0]).max() == 1
