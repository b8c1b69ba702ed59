import gc
import multiprocessing.forkserver
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads
os.environ.setdefault("TRITON_INTERPRET", "0" if shutil.which("nvidia-smi") else "1")  # before Triton loads
gc.set_threshold(100_000)  # collecting as often as usual takes a twentieth of the time

# As text, so that the process that only hands out the tests does not load torch.
_NEEDS_GPU = pytest.mark.skipif("not __import__('torch').cuda.is_available()", reason="needs a CUDA GPU")

# One worker compiles the agents' kernels while the next has tests that need none, or both would compile them.
_FIRST = "tests/agents/test_agents.py", "tests/classification/", "tests/regression/"
# Short files, so that the workers end together.
_LAST = "tests/models/", "tests/data/"


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: (not item.nodeid.startswith(_FIRST), item.nodeid.startswith(_LAST)))


def pytest_runtestloop():
    gc.freeze()  # what has been imported stays, so collections need not go through it


@pytest.fixture(scope="module")
def _sockets_are_collected():
    """Or their ResourceWarning would turn up in a later test that counts warnings."""
    yield
    gc.collect()


@pytest.fixture(autouse=True)
def _distributions_check_their_arguments():
    """The first `torch.compile` turns that off for the whole process."""
    if distributions := sys.modules.get("torch.distributions"):
        distributions.Distribution.set_default_validate_args(True)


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


@pytest.fixture(params=["cpu" if os.environ["TRITON_INTERPRET"] == "1" else pytest.param("cuda", marks=_NEEDS_GPU)])
def triton_device(request, monkeypatch):
    """Where Triton's kernels run. With no GPU they are interpreted, and stand in for the torch form on the CPU."""
    pytest.importorskip("triton")
    monkeypatch.setattr("ensembayes.models.mlp.forms._has_triton", lambda device: device.type == request.param)
    return request.param


@pytest.fixture
def warm_workers(monkeypatch):
    """A sweep in this process forks its workers from one server, where each would take seconds to import torch.

    They see the environment variables that the first such test had. Returns the server's multiprocessing context.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["warm_up"])
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parent / "fixtures"), prepend=os.pathsep)
        multiprocessing.forkserver.ensure_running()
    monkeypatch.setattr("ensembayes.experiments.rl.sweeps.local._CONTEXT", context)
    return context
