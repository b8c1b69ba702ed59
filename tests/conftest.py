import signal

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)

_NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(autouse=True)
def _ctrl_c_is_heard():
    """A shell starts its background jobs with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(
    params=[
        pytest.param({"backend": "numba", "device": "cpu"}, id="numba"),
        pytest.param({"backend": "torch", "device": "cpu"}, id="torch"),
        pytest.param({"backend": "torch", "device": "cuda"}, id="cuda", marks=_NEEDS_GPU),
    ]
)
def platform(request):
    """Keyword arguments for each back end and device."""
    return request.param


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=_NEEDS_GPU)])
def device(request):
    return request.param
