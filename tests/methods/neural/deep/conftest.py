import pytest

from tests.methods.neural.deep import toys


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def trained(torch):
    """A function that returns the cached model for a name in `toys.TRAINED`."""
    return toys.fit_model
