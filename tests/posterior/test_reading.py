import numpy as np
import pytest
import tlviz
import xarray as xr
from fitting import quick_fit
from proof_cases import signal_of

import bayesfuse as bf

DIMS = ("a", "b", "c")


def tensor_of(factors, noise_sd=0.02):
    signal = np.einsum("ad,bd,cd->abc", *factors)
    noise = np.random.default_rng(1).standard_normal(signal.shape)
    return bf.as_tensor(signal + noise_sd * signal.std() * noise, DIMS)


def random_factors(rank):
    rng = np.random.default_rng(0)
    return [rng.standard_normal((size, rank)) for size in (12, 15, 18)]


def test_order_and_summary(eeg_fit):
    idata, truth = eeg_fit
    order, table = bf.model_order(idata), bf.summary(idata)
    assert order["order"].values.tolist() == [0, 1, 2, 3, 4, 5]
    assert order.sum() == pytest.approx(1)
    assert order.sel(order=3) == (idata["posterior"]["order"] == 3).mean() > 0.95
    assert table["status"].tolist() == ["active"] * 3 + ["surplus"] * 2
    assert table["chains_agree"].all()
    shares = truth["strength"] ** 2 / (idata["observed_data"]["x"] ** 2).sum()
    np.testing.assert_allclose(table["variance_explained"][:3], shares, rtol=0.3)


def test_a_trifle_is_minor_until_the_share_is_lowered():
    factors = random_factors(2)
    factors[0] *= [1, 0.02]
    idata = quick_fit(tensor_of(factors, noise_sd=0.002), cap=3)
    assert bf.summary(idata)["status"].tolist() == ["active", "minor", "surplus"]
    assert bf.model_order(idata).idxmax() == 1
    assert bf.model_order(idata, min_share=0).idxmax() == 2


def test_reconstruct_is_the_mean_of_the_draws():
    data = bf.simulate.cp((5, 6, 7), 2, 10.0, dims=DIMS, missing=0.2, random_seed=0).data
    idata = quick_fit(data.assign_attrs(units="V"), cap=3)
    signal = bf.reconstruct(idata)
    assert signal.attrs["units"] == "V"
    np.testing.assert_allclose(signal, signal_of(idata["posterior"], DIMS).mean(axis=(0, 1)))
    xr.testing.assert_allclose(bf.reconstruct(idata, 0) + bf.reconstruct(idata, [1, 2]), signal)
    with pytest.raises(ValueError, match="components"):
        bf.reconstruct(idata, 7)
    with pytest.raises(TypeError, match=r"bf\.sample"):
        bf.reconstruct(data)


def test_diagnostics_pass_a_trilinear_fit():
    idata = quick_fit(tensor_of(random_factors(3)))
    assert not bf.degeneracy(idata)["degenerate"].any()
    assert len(bf.degeneracy(idata)) == 3
    assert bf.core_consistency(idata) > 99
    assert bf.kruskal_condition(idata) == ({"a": 3, "b": 3, "c": 3}, 8, True)
    assert bf.residual_check(idata).attrs["misfits"] == []


def test_degeneracy_is_found():
    """This tensor of rank 3 is a limit of rank-2 tensors whose terms cancel."""
    a, b, c = random_factors(2)
    idata = quick_fit(tensor_of([a[:, [1, 0, 0]], b[:, [0, 1, 0]], c[:, [0, 0, 1]]]), cap=2)
    assert bf.degeneracy(idata)["degenerate"].all()


def test_a_shared_profile_fails_kruskal():
    a, b, c = random_factors(3)
    condition = bf.kruskal_condition(quick_fit(tensor_of([a[:, [0, 0, 1]], b, c]), chains=1))
    assert condition.k_ranks["a"] == 1
    assert not condition.holds


def test_core_consistency_matches_tlviz():
    core = np.random.default_rng(2).standard_normal((3, 3, 3))
    data = bf.as_tensor(np.einsum("def,ad,be,cf->abc", core, *random_factors(3)), DIMS)
    idata = quick_fit(data, cap=3, chains=1)
    mean = idata["posterior"].dataset.mean(("chain", "draw"))
    profiles = [mean[f"{dim}_factor"].values for dim in DIMS]
    factors = [p / np.linalg.norm(p, axis=0) * np.cbrt(mean["strength"].values) for p in profiles]
    expected = tlviz.model_evaluation.core_consistency((None, factors), data.values)
    assert bf.core_consistency(idata) == pytest.approx(expected)
    assert expected < 99


def test_chains_in_different_modes_are_named():
    first, second = (
        quick_fit(tensor_of([f[:, columns] for f in random_factors(3)]), cap=3)
        for columns in ([0, 1], [0, 2])
    )
    assert bf.chain_agreement(first)["verdict"].tolist() == ["The chains agree."] * 2
    mixed = first.copy()
    chains = [first["posterior"].dataset, second["posterior"].dataset.isel(chain=[0])]
    mixed["posterior"] = xr.concat(chains, "chain").assign_coords(chain=[0, 1, 2])
    verdicts = " ".join(bf.chain_agreement(mixed)["verdict"])
    assert "Chains 0 and 1 found it, but chain 2 found a different one" in verdicts
    assert not bf.summary(mixed)["chains_agree"].all()


def test_residual_check_sees_what_white_noise_misses(eeg_fit):
    idata, _ = eeg_fit
    assert bf.residual_check(idata).attrs["misfits"] == []
    white = quick_fit(idata["observed_data"]["x"], draws=30, noise="white")
    assert {"time_correlation", "channel_correlation"} <= set(bf.residual_check(white).misfits)
