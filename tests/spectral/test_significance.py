"""On noise, each test rejects at its stated rate; and outlying epochs are found."""

import mne
import numpy as np
import pytest
import xarray as xr
from scipy.special import hyp1f1
from wavelet_cases import FREQS, QUIET, SFREQ, bursts, epochs_of, noise

import bayesfuse as bf

MEASURES = ["ersp", "wtav", "itpc", "avwt", "induced"]
SPARSE = QUIET | {"decim": 20}
few_and_many = pytest.mark.parametrize("trials", [10, 200])


def uneven_noise(trials, channels):
    """Coloured noise whose level differs from epoch to epoch."""
    white = noise(channels, trials)
    levels = np.random.default_rng(1).lognormal(0, 0.3, (channels, trials, 1))
    return (white + 0.8 * white.roll(time=1).values) * levels


def assert_rate(rejected, rate, label):
    """Channels are independent, so their rates give the standard error."""
    by_channel = rejected.mean(set(rejected.dims) - {"channel"})
    print(f"{label}: {float(by_channel.mean()):.4f}")
    assert (
        abs(by_channel.mean() - rate) < 3.5 * by_channel.std() / len(by_channel) ** 0.5 + rate / 25
    )


def below(p_values, alpha):
    return (p_values <= alpha).where(p_values.notnull())


@few_and_many
def test_rayleigh(trials):
    x = uneven_noise(trials, 100)
    p_values = bf.spectral.rayleigh_test(bf.spectral.event_related_measures(x, FREQS, **SPARSE))
    assert (p_values.isnull() == p_values["edge"]).all()
    coherence = bf.spectral.erpcoh(x, FREQS, "c0", **SPARSE)[1:]
    for alpha in (0.05, 0.01):
        assert_rate(below(p_values, alpha), alpha, f"ITPC at {alpha}")
        assert_rate(below(bf.spectral.rayleigh_test(coherence), alpha), alpha, f"ERPCOH at {alpha}")


@few_and_many
@pytest.mark.parametrize("measure", MEASURES)
def test_baseline_thresholds(measure, trials):
    x, options = uneven_noise(trials, 80), SPARSE | {"n_resamples": 199, "random_seed": 0}
    found = bf.spectral.baseline_thresholds(x, FREQS, (None, -0.3), measure=measure, **options)
    found = found.sel(time=slice(0.1, None))
    rejected = below(found["p_value"], 0.05)
    assert_rate(rejected, 0.05, measure)
    outside = (found[measure] > found["upper"]) | (found[measure] < found["lower"])
    assert (outside != rejected).where(rejected.notnull()).mean() < 0.002


def true_values(snr):
    """Measures of a locked signal in complex noise of unit power, from Rice's distribution."""
    wtav, itpc = (
        np.sqrt(np.pi) / 2 * hyp1f1(-0.5, 1, -snr),
        np.sqrt(np.pi * snr) / 2 * hyp1f1(0.5, 2, -snr),
    )
    return {
        "ersp": 1 + snr,
        "wtav": wtav,
        "itpc": itpc,
        "avwt": snr**0.5,
        "induced": wtav - snr**0.5,
    }


@few_and_many
@pytest.mark.parametrize("snr", [0, 1, 4])
@pytest.mark.parametrize("measure", MEASURES)
def test_intervals_cover(measure, snr, trials):
    x = noise(60, trials) / np.sqrt(2)
    tone = np.cos(2 * np.pi * 40 * x["time"])
    gain = abs(bf.spectral.wavelet_transform(0 * x[:1, 0] + tone, [40], **QUIET)).median()
    options = SPARSE | {"measure": measure, "n_resamples": 199, "random_seed": 0}
    found = bf.spectral.bootstrap_intervals(x + tone * snr**0.5 / float(gain), [40], **options)
    truth = true_values(snr)[measure]
    coverage = float(
        ((found["lower"] <= truth) & (truth <= found["upper"])).where(~found["edge"]).mean()
    )
    print(f"{measure}, snr {snr}, {trials} epochs: {coverage:.3f}")
    # Ten epochs show little of a skewed term's tail, and no interval can miss zero from below.
    assert (
        (0.84 if trials == 10 else 0.86)
        < coverage
        < (0.99 if snr == 0 and measure not in ("ersp", "wtav") else 0.94)
    )


@few_and_many
@pytest.mark.parametrize("method", ["fdr", "fdr_by", "holm"])
def test_corrections_hold_their_level_over_a_map(method, trials):
    found = bf.spectral.event_related_measures(uneven_noise(trials, 200), FREQS, **SPARSE)
    maps = bf.spectral.rayleigh_test(found)
    rate = np.mean([bf.spectral.correct(own, method).min() < 0.05 for own in maps])
    print(f"{method}, {trials} epochs: {rate}")
    assert rate < 0.09
    assert (maps.min(("frequency", "time")) < 0.05).mean() > 0.6


def test_corrections_by_hand():
    p_values = xr.DataArray([0.04, np.nan, 0.01, 0.03])
    np.testing.assert_allclose(bf.spectral.correct(p_values, "holm"), [0.06, np.nan, 0.03, 0.06])
    np.testing.assert_allclose(bf.spectral.correct(p_values), [0.04, np.nan, 0.03, 0.04])


def test_a_burst_is_found_despite_gaps_and_the_seed_fixes_the_result():
    x = noise(2, 30) + bursts(np.random.default_rng(0).uniform(0, 7, (2, 30)))
    x[0, 0, 250], x[0, 1], x[1, 2, 80] = np.nan, 0.0, np.nan
    options = SPARSE | {"random_seed": 0}
    found = bf.spectral.baseline_thresholds(x, FREQS, (None, -0.1), n_jobs=1, **options)
    xr.testing.assert_identical(
        found, bf.spectral.baseline_thresholds(x, FREQS, (None, -0.1), n_jobs=2, **options)
    )
    at_burst = {"frequency": 20, "time": 0.3}
    assert (bf.spectral.correct(found["p_value"].sel(frequency=[20]))).sel(at_burst).max() < 0.05
    assert found["n_epochs"].sel(at_burst).values.tolist() == [28, 29]
    intervals = bf.spectral.bootstrap_intervals(x, FREQS, **options)
    np.testing.assert_allclose(
        intervals["ersp"], bf.spectral.event_related_measures(x, FREQS, **SPARSE)["ersp"], rtol=1e-4
    )
    assert (
        (intervals["lower"] < intervals["ersp"]) & (intervals["ersp"] < intervals["upper"])
    ).all()


@few_and_many
def test_noise_has_next_to_no_outliers(trials):
    flagged = bf.spectral.find_outliers(noise(32, trials), FREQS, **QUIET)["trial"].nunique()
    assert flagged <= trials // 100


def test_outliers_are_dropped_with_a_record():
    values = noise(4, 30).values
    values[1, 3, 100:140] += 30
    values[2, 8] += 4 * bursts(0.0, 40) + 4 * bursts(0.0, 40, -0.3)
    values[:, 12], values[3] = 0.0, 0.0
    record = bf.spectral.find_outliers(epochs_of(values), FREQS, **QUIET).set_index(
        ["trial", "reason"]
    )
    assert set(record.index.get_level_values("trial")) == {3, 8, 12}
    assert record.loc[(3, "amplitude"), "channel"] == "c1"
    assert record.loc[(8, "power"), ["channel", "frequency"]].tolist() == ["c2", 40]
    assert (12, "empty") in record.index
    assert bf.spectral.reject_epochs(epochs_of(values), FREQS, **QUIET).kept.sizes["trial"] == 27
    epochs = mne.EpochsArray(
        values.swapaxes(0, 1), mne.create_info(4, SFREQ, "eeg"), verbose="error"
    )
    kept, record = bf.spectral.reject_epochs(epochs.drop([0], verbose="error"), FREQS, **QUIET)
    assert (len(epochs), len(kept)) == (29, 26)
    assert kept.drop_log[12] == ("empty",)
    assert (record["position"] == record["trial"] - 1).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: bf.spectral.rayleigh_test(x), "must be the `itpc`"),
        (lambda x: bf.spectral.correct(x), "from 0 to 1"),
        (
            lambda x: bf.spectral.baseline_thresholds(x, FREQS, (None, 0), alpha=0.001),
            "at least 1999",
        ),
        (lambda x: bf.spectral.bootstrap_intervals(x, FREQS, level=90), "`level` must lie between"),
        (lambda x: bf.spectral.bootstrap_intervals(x[:, :3], FREQS), "needs 5 usable epochs"),
        (lambda x: bf.spectral.find_outliers(x[:, :3]), "at least 5 epochs"),
    ],
)
def test_bad_requests_name_the_remedy(call, message):
    with pytest.raises(ValueError, match=message):
        call(noise())
