"""The permutation test keeps its level, has power, and respects sites and groups."""

from dataclasses import replace

import numpy as np
import pytest
from fusion_cases import QUIET, confounded, mlsp, noise, undeclared

import bayesfuse as bf
from bayesfuse.fusion.surrogates import Exchanges
from bayesfuse.kernels.association import permuted_products, similarity


def run(data, seed=0, count=199):
    return bf.fusion.permutation_test(data, count, **QUIET | {"random_seed": seed})


def rejections(make, count):
    tests = [run(make(seed), seed) for seed in range(count)]
    return np.mean([[own.p_value <= 0.05, own.selected.p_value <= 0.05] for own in tests], axis=0)


KINDS = ["", "site", "covariates", "groups", "gaps", "site covariates groups gaps"]


@pytest.mark.parametrize(
    ("kind", "widths", "count"),
    [
        (KINDS[-1], (120, 30), 80),
        *(
            pytest.param(kind, widths, 500, marks=pytest.mark.slow)
            for kind in KINDS
            for widths in ((10, 10), (378, 32))
        ),
        pytest.param("", (12, 6, 4), 500, marks=pytest.mark.slow),
    ],
)
def test_level(kind, widths, count):
    rates = rejections(lambda seed: confounded(kind, seed, widths), count)
    print(f"{kind or 'independent'}, {widths}: rejects {rates}")
    margin = 3 * np.sqrt(0.05 * 0.95 / count)
    assert rates.max() < 0.05 + margin
    # Covariates together with groups make the test conservative.
    assert rates.min() > 0.05 - margin or kind == KINDS[-1]


@pytest.mark.parametrize("kind", ["site", "covariates", "groups"])
def test_the_same_links_show_when_they_are_not_declared(kind):
    assert run(undeclared(confounded(kind, 0))).p_value < 0.05


@pytest.mark.parametrize("widths", [(10, 10), (378, 32)])
@pytest.mark.parametrize("count", [20, pytest.param(500, marks=pytest.mark.slow)])
def test_power_is_as_stated(widths, count):
    def simulate(seed, level="intermediate", **options):
        return bf.simulate.modalities(86, widths, level, random_seed=seed, **options).data

    stated = np.mean([run(simulate(s, "late")).table["detectable"].item() for s in range(8)])
    clear = rejections(simulate, count)[0]
    at_limit = rejections(lambda seed: simulate(seed, correlation=stated), count)[0]
    print(f"{widths}: power {clear} at 0.7, and {at_limit} at the stated {stated:.2f}")
    assert clear > 0.9
    assert at_limit == pytest.approx(0.8, abs=0.1 + 1 / np.sqrt(count))


def test_permutations_keep_strata_and_groups():
    rng = np.random.default_rng(0)
    strata, groups = rng.integers(3, size=90), rng.integers(50, size=90)
    orders = Exchanges(strata, groups).draw(rng, 50)
    assert (np.sort(orders) == np.arange(90)).all()
    assert (strata[orders] == strata).all()
    assert (orders != np.arange(90)).mean() > 0.25
    for order in orders:
        assert ((groups[order][:, None] == groups[order]) == (groups[:, None] == groups)).all()


def test_narrow_tables_take_a_short_cut_to_the_same_products():
    data = confounded("site covariates groups gaps", 0, (3, 2), subjects=400)
    roles = (data.design.to_numpy(), data.strata, data.group_codes)
    first, second = (similarity(table.to_numpy(), *roles) for table in data.tables.values())
    orders = Exchanges(*roles[1:]).draw(np.random.default_rng(0), 30)
    expected = [np.vdot(first.matrix, second.matrix[np.ix_(own, own)]) for own in orders]
    wide = first._replace(signs=np.ones(10_000))
    for own in (first, wide):
        np.testing.assert_allclose(permuted_products(own, second, orders), expected, atol=1e-12)


def test_each_pair_is_tested_on_those_who_have_both():
    data, _ = bf.simulate.modalities(90, {"a": 5, "c": 5}, "early", missing=1 / 3, random_seed=0)
    third = data["a"].set_axis(list("vwxyz"), axis=1) * 0 + noise(0, 90, (5,))["m0"].to_numpy()
    test = run(replace(data, tables={"a": data["a"], "b": third, "c": data["c"]}), count=999)
    assert test.table["subjects"].to_dict() == {"a & b": 90, "a & c": 60, "b & c": 60}
    assert (test.table["p_holm"] < 0.05).tolist() == [False, True, False]
    assert test.p_value == pytest.approx(0.003)
    assert test.table["detectable"].between(0.2, 0.9).all()


def test_nothing_to_permute():
    sizes = np.arange(1, 7)
    groups = np.repeat(sizes, sizes)
    data = noise(0, 21, (3, 3), groups=groups)
    with pytest.raises(ValueError, match="nothing to permute"):
        run(data)


def test_units_and_cores_do_not_matter():
    data = confounded("covariates", 0, subjects=300)
    scaled = replace(
        data, tables={name: 1e-9 * table + 1e-3 for name, table in data.tables.items()}
    )
    other = bf.fusion.permutation_test(scaled, 2500, **QUIET | {"cores": 2})
    np.testing.assert_allclose(run(data, count=2500).null, other.null, atol=1e-6)


@pytest.mark.usefixtures("real_data")
def test_mlsp():
    data = mlsp()
    test = bf.fusion.permutation_test(data, **QUIET)
    assert test.p_value < 0.01
    assert test.selected.p_value > 0.3
    assert run(bf.fusion.make_dataset(data, "B", random_seed=0)).p_value < 0.01
    independent = (
        bf.fusion.make_dataset(data, "C", n_features=None, random_seed=s) for s in range(9)
    )
    assert np.median([run(own).p_value for own in independent]) > 0.15
