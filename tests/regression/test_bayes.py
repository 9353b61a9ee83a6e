import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, log_expit, logsumexp, softmax

import zinflate as zi
from zinflate.engines.regression.bayes import samplers
from zinflate.engines.regression.bayes.priors import Priors
from zinflate.engines.regression.model import Model
from zinflate.engines.regression.quantities import values_of
from zinflate.engines.regression.sample import select
from zinflate.engines.regression.scaling import Scaling
from zinflate_kernels.regression import priors as kernel

SMALL = pd.DataFrame({"x": [0, 1] * 10, "y": np.random.default_rng(0).poisson([1.0, 1.6] * 10)})
LAWS = {
    "student_t(3, 0, 0.5)": stats.t(3, 0, 0.5).pdf,
    "laplace(0, 0.3)": stats.laplace(0, 0.3).pdf,
    "spike_slab(0.1, 1, 0.3)": lambda b: 0.7 * stats.norm(0, 0.1).pdf(b) + 0.3 * stats.norm.pdf(b),
}


def agrees(fit, found, values, weights):
    """Posterior mean and SD within four Monte Carlo errors of an effective sample of 400."""
    mean = (weights * values).sum()
    sd = np.sqrt((weights * (values - mean) ** 2).sum())
    return fit.converged and abs(found.estimate - mean) < 0.2 * sd and abs(found.se / sd - 1) < 0.15


@pytest.mark.parametrize("sampler", ["importance", "NUTS"])
@pytest.mark.parametrize("law", LAWS)
def test_the_posterior_matches_a_grid(law, sampler, monkeypatch):
    monkeypatch.setattr(samplers, "MOST_FOR_IMPORTANCE", 60 * (sampler == "importance"))
    priors = {"mean:Intercept": "normal(0, 1)", "mean:x": law}
    fit = zi.fit("y ~ x", SMALL, family="poisson", method="bayes", priors=priors)
    a, b = np.meshgrid(np.linspace(-2, 2, 201), np.linspace(-2, 3, 401))
    rows = stats.poisson.logpmf(SMALL.y, np.exp(a[..., None] + b[..., None] * SMALL.x.to_numpy()))
    log_posterior = rows.sum(axis=2) + stats.norm.logpdf(a) + np.log(LAWS[law](b))
    weights, found = softmax(log_posterior), fit.to_dict()
    assert sampler in found["sampler"]
    assert fit.refit().to_dict() == found
    assert all(agrees(fit, fit.coefficients.iloc[index], values, weights) for index, values in enumerate((a, b)))
    left_out = -logsumexp(-rows, axis=(0, 1), b=weights[..., None]).sum()
    assert found["elpd_loo"] == pytest.approx(left_out, abs=0.3)
    if "spike" in law:
        slab = 0.3 * stats.norm.pdf(b) / LAWS[law](b)
        assert found["inclusion"]["mean:x"] == pytest.approx((weights * slab).sum(), abs=0.08)
    doubled = (softmax(log_posterior + stats.norm.logpdf(a) + np.log(LAWS[law](b))) * b).sum()
    assert abs(fit.sensitivity().stronger[1] - doubled) < 0.25 * fit.coefficients.se[1]


@pytest.mark.parametrize(("sites", "sampler"), [(False, "importance"), (True, "NUTS"), (True, "importance")])
def test_posteriors_of_sds_match_a_grid(sites, sampler, monkeypatch):
    monkeypatch.setattr(samplers, "MOST_JOINT_SUBJECTS", 48 * (sampler == "NUTS"))
    rng = np.random.default_rng(2)
    person = np.arange(48)
    y = rng.binomial(6, expit(-0.5 + rng.normal(size=48) + 0.8 * sites * rng.normal(size=6)[person // 8]))
    data, priors = (
        pd.DataFrame({"y": y, "id": person, "site": person // 8}),
        {"mean:Intercept": "normal(0, 1)", "sd": "normal(0, 1)"},
    )
    formula = "y ~ 1 + (1 | id)" + " + (1 | site)" * sites
    fit = zi.fit(formula, data, family="binomial", trials=6, method="bayes", priors=priors)
    z, sds = np.linspace(-5, 5, 41), np.arange(0.05, 3, 0.1)
    a, sd, site_sd = np.meshgrid(np.linspace(-2.5, 2, 31), sds, sds if sites else [0.0], indexing="ij")
    levels, node_weights = np.linspace(-18, 18, 721), softmax(-(z**2) / 2)
    table = stats.binom.logpmf(np.arange(7)[:, None, None, None], 6, expit(levels[:, None] + sds[:, None, None] * z))
    by_site = logsumexp(table, axis=3, b=node_weights)[y].reshape(6, 8, len(sds), -1).sum(axis=1)
    log_posterior = -(a**2 + sd**2 + site_sd**2) / 2
    for site in by_site:
        for j, own in enumerate(site):
            log_posterior[:, j] += logsumexp(
                np.interp(a[:, j, :, None] + site_sd[:, j, :, None] * z, levels, own), axis=2, b=node_weights
            )
    found = pd.concat([fit.coefficients, fit.random])
    assert sampler in fit.to_dict()["sampler"]
    for index, values in enumerate((a, sd, site_sd)[: 2 + sites]):
        assert agrees(fit, found.iloc[index], values, softmax(log_posterior))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("family", "mean", "rows"), [("poisson", 0.5, 500), ("negbin", 0.8, 1000)])
def test_a_weakly_identified_zero_part_matches_a_grid(family, mean, rows, seed):
    """Fewer structural zeros and a lower mean fit nearly as well, down to none, where the likelihood is flat."""
    rng, spread = np.random.default_rng(seed), family == "negbin"
    y = rng.poisson(mean * (rng.gamma(2, 0.5, rows) if spread else 1), rows) * (rng.random(rows) > 0.3)
    priors = {f"{part}:Intercept": "normal(0, 5)" for part in ("mean", "zero", "dispersion")[: 2 + spread]}
    fit = zi.fit("y ~ 1", pd.DataFrame({"y": y}), family=family, zero="inflated", method="bayes", priors=priors)
    axes = np.linspace(-1.8, 0.8, 105), np.linspace(-22, 2, 241), np.linspace(-3, 18, 141) if spread else [0.0]
    a, g, log_size = np.meshgrid(*axes, indexing="ij", sparse=True)
    law = stats.nbinom(np.exp(log_size), expit(log_size - a)) if spread else stats.poisson(np.exp(a))
    zeros = np.logaddexp(log_expit(g), log_expit(-g) + law.logpmf(0))
    positive = sum(times * law.logpmf(count) for count, times in enumerate(np.bincount(y)) if count)
    loglik = (y == 0).sum() * zeros + (y > 0).sum() * log_expit(-g) + positive
    weights = softmax(loglik - (a**2 + g**2 + log_size**2) / 50)
    for index, values in enumerate((a, g, log_size)[: 2 + spread]):
        assert agrees(fit, fit.coefficients.iloc[index], values, weights)


def test_the_prior_density_is_that_of_the_stated_laws(x64):
    """With three correlated effects, against SciPy's densities and a numerical Jacobian."""
    model = Model("use_days ~ age + (1 + week | p | id)", "poisson", "hurdle", "~ 1 + (1 | p | id)")
    sample = select(model, zi.read("example:weekly"))
    scaling, given = (
        Scaling.of(sample),
        {
            "mean:Intercept": "normal(1, 2)",
            "zero:Intercept": "normal(0, 1)",
            "mean": "laplace(0, 1)",
            "sd": "student_t(4, 0, 2)",
        },
    )
    priors = Priors(sample, scaling, given)
    prior, position_of = priors.arrays(), jax.jit(kernel.position_of)

    def natural(x):
        return values_of(sample.terms, scaling.to_user @ np.asarray(position_of(prior, x)))

    gaps = []
    for x in np.random.default_rng(0).normal(size=(4, 9)) / 2:
        v, jacobian = natural(x), [(natural(x + h) - natural(x - h)) / 2e-6 for h in 1e-6 * np.eye(9)]
        correlations = [[1, v[6], v[7]], [v[6], 1, v[8]], [v[7], v[8], 1]]
        laws = (
            stats.norm(1, 2).logpdf(v[0]) - abs(v[1]) + stats.norm.logpdf(v[2]) + stats.t(4, 0, 2).logpdf(v[3:6]).sum()
        )
        want = laws + np.linalg.slogdet(correlations)[1] + np.linalg.slogdet(jacobian)[1]
        gaps.append(jax.jit(kernel.log_densities)(prior, position_of(prior, x))[1] - want)
    assert np.ptp(gaps) < 1e-5
    drawn = values_of(sample.terms, priors.draw(4000, np.random.default_rng(0)).T)
    assert stats.kstest(drawn[0], stats.norm(1, 2).cdf).pvalue > 0.01
    assert stats.kstest((drawn[8] + 1) / 2, stats.beta(2.5, 2.5).cdf).pvalue > 0.01


@pytest.fixture(scope="module")
def arguments(weekly_fit):
    return {
        "formula": weekly_fit.model.formula,
        "data": "example:weekly",
        "family": "binomial",
        "trials": "days",
        "zero": "hurdle",
        "method": "bayes",
    }


def test_a_bayesian_fit_has_every_verb(weekly_fit, arguments, tmp_path):
    fit = zi.fit(**arguments)
    assert (
        np.abs((fit.coefficients.estimate - weekly_fit.coefficients.estimate) / weekly_fit.coefficients.se).max() < 0.3
    )
    assert "LKJ(2)" in fit.summary()
    assert set(fit.draws.posterior.data_vars) == {"mean", "zero", "sd", "corr"}
    assert fit.effects("post").se[0] == pytest.approx(weekly_fit.effects("post").se[0], rel=0.2)
    assert (fit.check(prior=True).upper > fit.check().upper).all()
    fit.save(tmp_path / "fit")
    new = zi.read("example:weekly")[:20]
    pd.testing.assert_frame_equal(zi.load(tmp_path / "fit").predict(new), fit.predict(new))
    ranking = zi.compare(
        {"without post": zi.fit(**arguments | {"formula": "use_days ~ age + (1 | id)"}), "with post": fit}
    )
    assert list(ranking.table.model) == ["with post", "without post"]
    ranking.report(tmp_path / "report.html")
    assert "posterior" in (tmp_path / "report.html").read_text()


def test_an_interrupted_fit_resumes_to_the_same_draws(arguments, tmp_path, monkeypatch):
    whole, real, calls = zi.fit(**arguments), samplers.prior_terms, iter(range(10))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):

        def interrupted(*given):
            if next(calls, None) is None:
                raise KeyboardInterrupt
            return real(*given)

        patch.setattr(samplers, "prior_terms", interrupted)
        zi.fit(**arguments, checkpoint=tmp_path / "run")
    assert (tmp_path / "run").exists()
    np.testing.assert_array_equal(
        zi.fit(**arguments, checkpoint=tmp_path / "run").estimates.draws, whole.estimates.draws
    )
    with pytest.raises(zi.InputError):
        zi.fit(
            **arguments | {"data": zi.read("example:weekly").assign(age=lambda rows: rows.age**3)},
            checkpoint=tmp_path / "run",
        )


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"mean:z": "normal(0, 1)"}, "Did you mean 'mean:x'"),
        ({"mean": "gamma(1, 1)"}, "Cannot read"),
        ({"mean": "normal(0, -1)"}, "positive"),
    ],
)
def test_bad_priors_get_a_clear_error(priors, message):
    with pytest.raises(zi.InputError, match=message):
        zi.fit("y ~ x", SMALL, family="poisson", method="bayes", priors=priors)
