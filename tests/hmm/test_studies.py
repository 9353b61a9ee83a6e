import pytest

import zinflate as zi


def test_a_study_recovers_a_stated_chain():
    parameters = {
        "p_init": 0.5,
        "trans_intercept": -2.0,
        "persistence": 4.0,
        "mu_low": -0.5,
        "mu_log_gap": 0.7,
    }
    model = {"formula": "count ~ 1", "family": "poisson", "subject_effects": False, "method": "ml"}
    truth = {"engine": "hmm", **model, "parameters": parameters}
    table = zi.study(truth, design={"people": 60, "weeks": 16}, replicates=20).table.set_index("term")
    own = table.loc[list(parameters)]
    assert list(own.truth) == pytest.approx(list(parameters.values()))
    assert (own.bias.abs() < 4 * own.bias_mcse).all()
    assert not own.failed.any()
    assert table.bias["states"] > -0.1


def test_a_fit_with_changed_parameters_is_a_truth(plain):
    study = zi.study({"fit": plain, "parameters": {"persistence": 3.0}}, design={"people": 40}, replicates=2)
    assert study.table.set_index("term").truth["persistence"] == pytest.approx(3.0)
    with pytest.raises(zi.InputError, match="takes no effect"):
        zi.study(plain, effect="male")
