"""What a fit says about subjects, and how it is shown, compared and kept."""

import json
import os
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from typer.testing import CliRunner

import zinflate as zi
from zinflate.cli.main import app
from zinflate.engines.hmm.plots import loess
from zinflate.engines.hmm.ranking import rank

TRAITS = ["male", "age_z", "black", "smoker"]


def by_hand(fit, person, weeks):
    """The forward filter of a fit without subject effects, a row for each week."""
    value, traits = fit.parameters.estimate, person.iloc[0][TRAITS]
    p_zero = expit(value.zero_intercept + sum(value[f"zero_coef[{name}]"] * traits[name] for name in TRAITS))
    means = np.exp(value.mu_low + np.array([0, np.exp(value.mu_log_gap)]))
    law, counts, rows = np.array([1 - value.p_init, value.p_init]), person.set_index("week")["count"], []
    for week in range(1, weeks + 1):
        logit = value.trans_intercept + sum(value[f"trans_coef[{name}]"] * traits[name] for name in TRAITS)
        logit += (week >= 13) * (value["trans_coef[post]"] + value["trans_coef[post_weeks]"] * (week - 13))
        rise = expit(logit + np.array([0, value.persistence]))
        law = np.array([law @ (1 - rise), law @ rise]) if week > 1 else law
        row = {"high": law[1], "mean": (1 - p_zero) * law @ means, "rise": rise[0], "stay": rise[1]}
        row["variance"] = (1 - p_zero) * law @ (means + means**2) - row["mean"] ** 2
        if week in counts:
            law = law * (p_zero * (counts[week] == 0) + (1 - p_zero) * stats.poisson.pmf(counts[week], means))
            row["loglik"], law = np.log(law.sum()), law / law.sum()
        rows.append(row)
    return pd.DataFrame(rows, range(1, weeks + 1))


def test_forecasts_and_transitions_follow_the_filter(plain, example):
    history = example[example.week <= 12]
    expected = by_hand(plain, history[history.subject == 3], 15)
    forecast = plain.forecast(history, steps=3).query("subject == 3")
    assert forecast.week.tolist() == [13, 14, 15]
    np.testing.assert_allclose(forecast[["p_state_1", "estimate"]], expected.loc[13:, ["high", "mean"]], atol=1e-10)
    assert (forecast.lower <= forecast.estimate).all()
    assert (forecast.estimate <= forecast.upper).all()
    moves = plain.transitions().query("subject == 3 and destination == 1")
    np.testing.assert_allclose(moves.estimate, expected.loc[12:13, ["rise", "stay"]].to_numpy().ravel(), atol=1e-10)
    assert moves.estimate.between(moves.lower, moves.upper).all()


def test_predictions_follow_the_filter_in_the_order_of_the_rows(plain, example, tmp_path, monkeypatch):
    rows = example[example.subject == 3].iloc[::-1]
    rows = rows.assign(count=rows["count"].where(rows.week <= 12))
    found, expected = plain.predict(rows), by_hand(plain, rows.dropna(), 16)["mean"]
    assert found.index.equals(rows.index)
    np.testing.assert_allclose(found.estimate, expected[rows.week], atol=1e-10)
    assert ((found.lower < found.estimate) & (found.estimate < found.upper)).all()
    plain.save(tmp_path / "fit")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    monkeypatch.setattr("zinflate.cli.predict.use_compile_cache", lambda: None)
    command = ["predict", str(tmp_path / "rows.csv"), str(tmp_path / "fit"), "--json"]
    assert json.loads(CliRunner().invoke(app, command).stdout) == found.to_dict("list")


def test_default_transitions_skip_a_time_that_nobody_moves_into(plain, example):
    late_entry = plain.refit(example[example.week >= 12])
    assert late_entry.transitions().week.unique().tolist() == [13]


def test_autocorrelations_equal_their_definitions(plain, example):
    person = example[example.subject == 3]
    expected, counts = by_hand(plain, person, 16), person["count"].to_numpy()
    pearson = ((counts - expected["mean"]) / np.sqrt(expected.variance)).to_numpy()
    for of, values in (("counts", counts - counts.mean()), ("residuals", pearson)):
        found, acf = (
            plain.autocorrelation(of).query("subject == 3"),
            np.correlate(values, values, "full")[15:21],
        )
        np.testing.assert_allclose(found.acf, acf[1:] / acf[0], atol=1e-10)
        toeplitz = acf[np.abs(np.subtract.outer(range(5), range(5)))]
        assert found.pacf.iloc[-1] == pytest.approx(np.linalg.solve(toeplitz, acf[1:])[-1])


def test_beside_a_lagged_model_every_model_is_scored_given_the_first_weeks(plain, example):
    lagged = plain.refit(model="lagged", order=2, zero="none", zero_formula=None)
    ranking = rank([lagged, plain])
    later = sum(by_hand(plain, person, 16).loglik[2:].sum() for _, person in example.groupby("subject"))
    assert (ranking.n_obs, ranking.n_given) == (45 * 14, 90)
    assert ranking.table.index.tolist() == [1, 0]
    np.testing.assert_allclose(ranking.table.loglik, [later, lagged.loglik], atol=1e-8)
    value, rows = (
        lagged.parameters.estimate,
        example.assign(post=example.week >= 13, post_weeks=(example.week - 13).clip(0)),
    )
    rows = rows.assign(previous_count=rows["count"].shift(1), previous_count2=rows["count"].shift(2)).query("week > 2")
    terms = [*TRAITS, "post", "post_weeks", "previous_count", "previous_count2"]
    location = value.mean_intercept + sum(value[f"mean_coef[{term}]"] * rows[term].to_numpy() for term in terms)
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    each = weights @ stats.poisson.pmf(rows["count"], np.exp(location + value.sd_error * nodes[:, None]))
    assert lagged.loglik == pytest.approx(np.log(each / weights.sum()).sum(), abs=0.1)
    with pytest.raises(zi.InputError, match="no hidden states"):
        lagged.forecast()


def test_ranking_by_lpml_prefers_the_true_covariates(bayes, plain, example, tmp_path):
    subjects = example.groupby("subject")[TRAITS].first()
    shuffled = example.drop(columns=TRAITS).join(subjects.set_axis(np.roll(subjects.index, 1)), on="subject")
    ranking = zi.compare([bayes.refit(shuffled, draws=100), bayes])
    assert ranking.table.index.tolist() == [1, 0]
    assert ranking.table.lpml[1] == pytest.approx(bayes.criteria().lpml.elpd)
    assert ranking.table.difference[0] < -10
    behind = ranking.log_cpo.diff(axis=1).iloc[:, 1]
    assert ranking.table.se_difference.tolist() == pytest.approx([0, 45 * behind.sem()])
    assert ranking.table.waic[1] == pytest.approx(-2 * ranking.table.lpml[1], abs=6)
    assert len(ranking.plot().axes[0].lines) == 2
    ranking.save(tmp_path / "ranking.zi")
    assert zi.load(tmp_path / "ranking.zi").to_dict() == ranking.to_dict()
    with pytest.raises(zi.InputError, match="one method"):
        rank([bayes, plain])


def test_states_and_effects_of_a_simulated_study(bayes, example):
    states = bayes.states
    assert states.columns.tolist() == ["subject", "week", "state", "p_state_0", "p_state_1"]
    np.testing.assert_allclose(states.p_state_0 + states.p_state_1, 1)
    confidence = states[["p_state_0", "p_state_1"]].max(axis=1).mean()
    assert confidence > 0.75
    assert (states.state == example.true_state).mean() == pytest.approx(confidence, abs=0.05)
    assert (bayes.best_path().state == states.state).mean() > 0.95
    assert (bayes.effects().query("effect == 'gap'").lower > 0).all()
    wide, effect = states.pivot(index="subject", columns="week", values="state"), bayes.study_effect()
    assert effect.subjects == wide.index[wide.loc[:, 9:12].all(axis=1) & ~wide.loc[:, 13:].any(axis=1)].tolist()
    truth = example.pivot(index="subject", columns="week", values="true_state")
    assert effect.lower <= (truth.loc[:, 9:12].all(axis=1) & ~truth.loc[:, 13:].any(axis=1)).sum() <= effect.upper


def test_the_predictive_check_passes_the_true_model_and_fails_overdispersion(bayes, plain, example):
    assert bayes.check().passed
    assert 1.5 < bayes.check().ermspe < 3.5
    noise = np.random.default_rng(0).gamma(1, 4, len(example))
    assert plain.refit(example.assign(count=(example["count"] * noise).round())).check().p_value < 0.01


def test_loess_reproduces_a_line():
    x = np.arange(10.0)
    np.testing.assert_allclose(loess(x, 2 * x + 1, x + 1, x[:-1] + 0.5), 2 * x[:-1] + 2)


def test_a_saved_fit_holds_no_rows_unless_asked(bayes, example, tmp_path):
    bayes.save(tmp_path / "fit.zi")
    loaded = zi.load(tmp_path / "fit.zi")
    assert loaded.to_dict() == bayes.to_dict()
    assert loaded.summary() == bayes.summary()
    with zipfile.ZipFile(tmp_path / "fit.zi") as archive:
        shapes = [np.load(archive.open(name)).shape for name in archive.namelist() if name.endswith(".npy")]
    assert not {45, 48, 720} & {size for shape in shapes for size in shape}
    with pytest.raises(zi.InputError, match="include_data"):
        _ = loaded.states
    pd.testing.assert_frame_equal(loaded.simulate(example, seed=3), bayes.simulate(seed=3))
    bayes.save(tmp_path / "fit.zi", include_data=True)
    pd.testing.assert_frame_equal(zi.load(tmp_path / "fit.zi").states, bayes.states)


def test_draws_carry_the_parameters_names(bayes):
    posterior = bayes.draws["posterior"]
    assert posterior.sizes["chain"] == 4
    mean = posterior["trans_coef"].sel(trans_coef_dim_0="post").mean()
    assert float(mean) == pytest.approx(bayes.parameters.estimate["trans_coef[post]"])


def test_the_report_has_the_statistics_and_plots(bayes, tmp_path):
    bayes.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.count("<figure>") == 7
    assert os.name != "posix" or (tmp_path / "report.html").stat().st_mode & 0o777 == 0o600
    assert all(words in page for words in ("Predictive p-value", "ERMSPE", "LPML", "Full study effect"))


def test_the_command_equals_the_function(plain, options, tmp_path, monkeypatch):
    monkeypatch.setattr("zinflate.cli.common.use_compile_cache", lambda: None)
    named = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    extra = ["--no-subject-effects", "--method=ml", "--json", "-o", str(tmp_path / "states.csv")]
    done = CliRunner().invoke(app, ["hmm", "example:states", "count ~ 1", *named, *extra])
    assert done.exit_code == 0
    assert json.loads(done.stdout) == plain.to_dict()
    assert pd.read_csv(tmp_path / "states.csv").state.tolist() == plain.states.state.tolist()
