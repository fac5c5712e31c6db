"""The fusion hypotheses' kernel draws from their PyMC models' posteriors: all four proofs."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from fusion_cases import PROOF_CASES, QUIET, proof_model
from scipy import stats

import bayesfuse as bf
from bayesfuse.kernels import dependence
from bayesfuse.kernels import dependence_coupling as couplings
from bayesfuse.kernels import dependence_moves as moves
from bayesfuse.kernels.dependence import State
from bayesfuse.kernels.dependence_gaps import impute, log_likelihood
from bayesfuse.models.fusion_hypothesis import hypothesis_of, to_values
from bayesfuse.models.graphs import UNCOMPILED

pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")


def prior_draws(model, count, seed=0):
    """Return states and data from the PyMC model's own prior."""
    problem = hypothesis_of(model).problem
    variables = [*model.free_RVs, model["covariance"], model["features"]]
    drawn = pm.draw(variables, count, random_seed=seed, mode="FAST_COMPILE")
    values = {variable.name: own for variable, own in zip(variables, drawn, strict=True)}
    unmixing = np.zeros_like(values["covariance"])
    for j, block in enumerate(problem.blocks):
        unmixing[:, block, block] = values[f"unmixing_{j}"]
    coupling = np.zeros((count, *problem.free_coupling.shape))
    coupling[:, problem.free_coupling] = values.get("coupling", 0.0)
    states = State(unmixing, coupling, values["effects"], np.linalg.inv(values["covariance"]))
    return states, np.where(np.isnan(problem.values), np.nan, values["features"])


def one(states, index):
    return State(*(np.array(part[index]) for part in states))


class Collapsed:
    """A model's own log density with its effects integrated out, beside the kernel's frame."""

    def __init__(self, name):
        self.model = model = proof_model(name)
        self.problem = problem = hypothesis_of(model).problem
        (covariance,) = model.replace_rvs_by_values([model["covariance"]])
        outputs = [model.logp(), covariance]
        self.evaluate = model.compile_fn(outputs, inputs=model.value_vars, mode=UNCOMPILED)
        self.effects = np.linalg.solve(problem.term_precision, problem.design.T @ problem.values)
        scatter = problem.values.T @ (problem.values - problem.design @ self.effects)
        unmixing, self.coupling, _, _ = one(prior_draws(model, 2)[0], 0)
        identity, count = np.eye(len(scatter)), len(problem.values)
        self.frame = moves.Frame(unmixing, unmixing @ scatter @ unmixing.T, identity, count)
        self.scatter, self.work = scatter, couplings.workspace(self.coupling)
        couplings.set_precision(problem.layout, self.coupling, self.frame, self.work)

    def logp(self):
        unmixing = self.frame.unmixing
        np.testing.assert_allclose(self.frame.scatter, unmixing @ self.scatter @ unmixing.T)
        state = State(unmixing, self.coupling, self.effects, None)
        logp, covariance = self.evaluate(to_values(self.problem, state))
        precision = unmixing.T @ self.frame.precision @ unmixing
        np.testing.assert_allclose(covariance, np.linalg.inv(precision), atol=1e-10)
        return logp + len(self.effects) / 2 * np.linalg.slogdet(covariance)[1]

    def change(self, move, *arguments):
        before = self.logp()
        move(*arguments)
        return self.logp() - before


@pytest.mark.parametrize("name", ["late", "early", "intermediate"])
def test_row_moves_match_the_model(name):
    case = Collapsed(name)
    frame, delta = case.frame, case.problem.layout.delta
    for block in case.problem.blocks:
        rows = range(block.start, block.stop)
        for row in rows:
            terms = moves.stretch_terms(frame, delta, row, len(rows))
            expected = moves.stretch_density(0.2, terms) - moves.stretch_density(0.0, terms)
            found = case.change(moves.mix, frame, row, row, (np.exp(0.2), 0, 0, 0))
            assert found + 0.2 * len(rows) == pytest.approx(expected)
            for other in set(rows) - {row}:
                linear, squares = moves.shear_terms(frame, delta, row, other)
                found = case.change(moves.mix, frame, row, other, (1, 0.3, 0, 1))
                assert found == pytest.approx(0.3 * linear - 0.3**2 * squares / 2)
                terms, cosine, sine = moves.turn_terms(frame, row, other), np.cos(0.7), np.sin(0.7)
                found = case.change(moves.mix, frame, row, other, (cosine, sine, -sine, cosine))
                expected = moves.turn_density(0.7, terms) - moves.turn_density(0.0, terms)
                assert found == pytest.approx(expected, abs=1e-8)


def test_coupling_moves_match_the_model():
    case = Collapsed("intermediate")
    frame, layout = case.frame, case.problem.layout
    for row, factor in np.argwhere(case.problem.free_coupling):
        arguments, found = (layout, case.coupling, frame, case.work, row, factor), []
        for stretched in (-0.4, 0.9):
            density = couplings.coupling_density(stretched, arguments)
            found.append(density - case.logp() - np.log(np.cosh(stretched)))
        assert found[0] == pytest.approx(found[1])
    onto, along = np.random.default_rng(0).normal(size=(2, len(layout.coupled)))
    terms = couplings.slide_terms(layout, frame, onto, along)
    expected = couplings.slide_density(0.2, terms)
    jacobian = 0.2 * terms[1] @ np.diff(layout.edges)
    found = case.change(couplings.slide, layout, frame, onto, along, terms[4])
    assert found + jacobian == pytest.approx(expected)


def test_gaps_are_integrated_out_and_imputed_as_the_model_says():
    model = proof_model("three with gaps")
    problem, (states, _) = hypothesis_of(model).problem, prior_draws(model, 2)
    state, (scores, _) = one(states, 0), log_likelihood(problem.values, problem.design, *states[2:])
    subjectwise = model.logp(model["features"], sum=False)
    evaluate = model.compile_fn(subjectwise, inputs=model.value_vars, mode=UNCOMPILED)
    np.testing.assert_allclose(scores, evaluate(to_values(problem, state))[0])

    subject = np.isnan(problem.values).sum(axis=1).argmax()
    values, mean = problem.values[subject], problem.design[subject] @ state.effects
    seen, covariance = ~np.isnan(values), np.linalg.inv(state.precision)
    marginal = stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)])
    assert scores[subject] == pytest.approx(marginal.logpdf(values[seen]))
    rows, means = np.tile(values, (2000, 1)), np.tile(mean, (2000, 1))
    impute(np.random.default_rng(0), rows.copy(), means, state.precision, rows)
    joint = stats.multivariate_normal(mean, covariance)
    squares = np.einsum("si,ij,sj->s", rows - mean, state.precision, rows - mean)
    given = 2 * (marginal.logpdf(mean[seen]) - scores[subject])
    assert np.isfinite(joint.logpdf(rows)).all()
    assert stats.kstest(squares - given, stats.chi2((~seen).sum()).cdf).pvalue > 1e-3


def test_every_level_gives_a_modality_the_same_inverse_wishart_prior():
    data, _ = bf.simulate.modalities(20, (3, 2), random_seed=0)
    expected = stats.invwishart(3 + 6.0, 5.0 * np.eye(3)).rvs(1500, random_state=0)
    for level in ("late", "intermediate", "early"):
        model = bf.models.fusion_hypothesis(data, level, delta=6.0, n_factors=2)
        drawn = pm.draw(model["covariance"], 1500, random_seed=0, mode="FAST_COMPILE")
        for i, j in ((0, 0), (2, 2), (0, 1)):
            assert stats.ks_2samp(drawn[:, i, j], expected[:, i, j]).pvalue > 1e-3
        assert (np.abs(drawn[:, :3, 3:]).max() > 0) == (level != "late")


def test_the_unmixing_s_density_is_normalised():
    unmixing = proof_model("late")["unmixing_0"]
    proposals = np.random.default_rng(0).normal(0, 0.8, (40_000, 2, 2))
    logp = pm.logp(unmixing, proposals).eval(mode=UNCOMPILED)
    weights = np.exp(logp - stats.norm(0, 0.8).logpdf(proposals).sum(axis=(1, 2)))
    assert weights.mean() == pytest.approx(1, abs=4 * stats.sem(weights))


@pytest.mark.parametrize("name", ["late", "early"])
def test_conjugate_cases_match_their_closed_form(name):
    """The precision's posterior is Wishart. So many draws would show a bias of 0.2%."""
    problem, rng = hypothesis_of(proof_model(name)).problem, np.random.default_rng(0)
    draws = dependence.run(rng, problem, dependence.start(rng, problem), 400_000).precision
    batches = draws.reshape(200, -1, *draws.shape[1:]).mean(axis=1)
    effects = np.linalg.solve(problem.term_precision, problem.design.T @ problem.values)
    scatter = problem.values.T @ (problem.values - problem.design @ effects)
    delta = problem.layout.delta
    for block in problem.blocks:
        own, width = batches[:, block, block], block.stop - block.start
        scale = np.linalg.inv(scatter[block, block] + (delta - 1) * np.eye(width))
        expected = (width + delta + len(problem.values)) * scale
        assert np.abs((own.mean(axis=0) - expected) / stats.sem(own)).max() < 4


def invariants(covariance, effects):
    entries = covariance[..., *np.triu_indices(covariance.shape[-1])]
    found = np.concatenate([entries, effects.reshape(*entries.shape[:-1], -1)], axis=-1)
    return np.arcsinh(np.concatenate([found, found**2], axis=-1))


def geweke_scores(name, chains, length, run=dependence.run):
    model, rng = proof_model(name, subjects=12), np.random.default_rng(0)
    problem = hypothesis_of(model).problem
    starts, ends = prior_draws(model, chains)[0], []
    for chain in range(chains):
        state = one(starts, chain)
        for _ in range(length):
            root = np.linalg.cholesky(np.linalg.inv(state.precision))
            values = problem.design @ state.effects + rng.normal(size=problem.values.shape) @ root.T
            own = problem._replace(values=values + 0 * problem.values)
            state = dependence.last(run(rng, own, state, 1))
        ends.append(
            dependence.last(
                dependence.spread_over_symmetries(rng, problem, State(*(p[None] for p in state)))
            )
        )

    def summaries(states):
        raw = np.hstack([part.reshape(chains, -1) for part in states[:2]])
        return np.hstack([invariants(np.linalg.inv(states[3]), states[2]), np.arcsinh(raw**2)])

    changes = summaries([np.array(part) for part in zip(*ends, strict=True)]) - summaries(starts)
    changes = changes[:, changes.std(axis=0) > 1e-9]
    return changes.mean(axis=0) / stats.sem(changes)


@pytest.mark.parametrize("name", PROOF_CASES)
@pytest.mark.parametrize("chains", [600, pytest.param(30_000, marks=pytest.mark.slow)])
def test_geweke(name, chains):
    assert np.abs(geweke_scores(name, chains, 20)).max() < 4.2


def test_geweke_notices_a_wrong_prior():
    def faulty(rng, problem, state, draws):
        wrong = problem._replace(layout=problem.layout._replace(delta=3.0))
        return dependence.run(rng, wrong, state, draws)

    assert np.abs(geweke_scores("intermediate", 600, 20, faulty)).max() > 4.2


@pytest.mark.slow
@pytest.mark.parametrize("name", PROOF_CASES)
def test_agrees_with_nuts(name):
    model = proof_model(name)
    ours = bf.sample(model, 3000, chains=2, **QUIET)
    options = {"nuts_sampler": "pymc", "target_accept": 0.9, "compute_convergence_checks": False}
    nuts = pm.sample(1500, tune=500, chains=2, model=model, **options, **QUIET)
    draws = [
        invariants(*(own["posterior"][v].values for v in ("covariance", "effects")))
        for own in (ours, nuts)
    ]
    draws = [own[..., draws[0].std(axis=(0, 1)) > 1e-9] for own in draws]
    errors = [az.mcse(own, chain_axis=0, draw_axis=1) for own in draws]
    scores = (draws[0].mean(axis=(0, 1)) - draws[1].mean(axis=(0, 1))) / np.hypot(*errors)
    assert np.abs(scores).max() < 4.2
    assert np.sqrt(np.mean(scores**2)) < 1.5


@pytest.mark.parametrize("name", PROOF_CASES)
@pytest.mark.parametrize("count", [40, pytest.param(600, marks=pytest.mark.slow)])
def test_intervals_cover(name, count):
    model, rng = proof_model(name, subjects=40), np.random.default_rng(0)
    problem, (truths, data) = hypothesis_of(model).problem, prior_draws(model, count)
    covered = []
    for truth, values in zip(np.linalg.inv(truths.precision), data, strict=True):
        own = problem._replace(values=values)
        draws = dependence.run(rng, own, dependence.start(rng, own), 400, 2).precision[100:]
        lower, upper = np.quantile(np.linalg.inv(draws), [0.05, 0.95], axis=0)
        covered.append(((lower < truth) & (truth < upper))[np.abs(truth) > 1e-12].mean())
    print(f"{name}: 90% intervals cover {np.mean(covered):.3f}")
    assert np.mean(covered) == pytest.approx(0.9, abs=0.01 + 3 * stats.sem(covered))
