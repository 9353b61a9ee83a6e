import pytest

import zinflate as zi


@pytest.fixture(scope="session")
def symptoms():
    return zi.read("example:symptoms")


@pytest.fixture(scope="session")
def model():
    """The arguments that fit the packaged example. Tests that keep to them share one compiled program."""
    drugs, items = ["tdf", "abc", "ftc", "efv", "dtg"], ["sleep", "appetite", "mood"]
    terms = {"covariates": "~ age + smoker", "modifiers": "~ smoker"}
    return {"subject": "id", "time": "years", "items": items, "drugs": drugs, **terms}


@pytest.fixture(scope="session")
def symptoms_fit(symptoms, model):
    return zi.bagel(symptoms.sample(frac=1, random_state=0), **model)
