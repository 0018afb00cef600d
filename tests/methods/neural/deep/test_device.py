"""A GPU that PyTorch counts but cannot run on."""

import pytest

from hepmva.methods import RNN
from hepmva.methods.neural.deep import backend
from hepmva.utils.errors import HepmvaWarning, InputError
from tests.methods.neural.deep import structured_problems


@pytest.fixture
def unusable_gpu(torch, monkeypatch):
    """PyTorch reports a GPU, and every real CUDA call fails."""
    if torch.cuda.is_available():
        pytest.skip("there is a GPU")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def test_probe_step_succeeds_without_drawing_random_numbers(torch):
    state = torch.get_rng_state()
    with torch.no_grad():
        assert backend.run_probe_step(torch.device("cpu")) > 0
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.slow
def test_auto_falls_back_to_the_cpu_with_a_warning(unusable_gpu):
    x, y = structured_problems.generate_ordered_lists(40, 0)
    with pytest.warns(HepmvaWarning, match=r"cannot run on this GPU \(.+\), so training uses the CPU"):
        estimator = RNN(epochs=1).fit(x, y)
    expected = RNN(epochs=1, device="cpu").fit(x, y)
    assert (estimator.decision_function(x) == expected.decision_function(x)).all()


def test_explicit_cuda_is_an_error(unusable_gpu):
    with pytest.raises(InputError, match=r"device is cuda, but .* cannot run on this GPU .* device: auto"):
        RNN(device="cuda").fit(*structured_problems.generate_ordered_lists(20, 0))
