import pytest


@pytest.fixture(autouse=True)
def _double_precision(x64):
    pass
