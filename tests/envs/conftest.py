import gzip
import socket
import struct

import numpy as np
import pytest

from ensembayes.envs.bsuite import mnist_data


@pytest.fixture(autouse=True)
def _no_network_and_no_mnist_at_hand(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(mnist_data, "BSUITE_FOLDER", tmp_path / "bsuite")
    # Bound but not listening: connections are refused, and nobody else can take the port.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(mnist_data, "MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}/")
        yield


@pytest.fixture(scope="session")
def idx_bytes():
    def encode(array):
        return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.astype(np.uint8).tobytes()

    return encode


@pytest.fixture(scope="session")
def mnist_files(idx_bytes):
    """The bytes of a made-up training set of 50 images, by file name."""
    rng = np.random.default_rng(0)
    arrays = {mnist_data.IMAGES: rng.integers(256, size=(50, 28, 28)), mnist_data.LABELS: rng.integers(10, size=50)}
    return {name: gzip.compress(idx_bytes(array)) for name, array in arrays.items()}


@pytest.fixture
def data_dir(tmp_path, mnist_files):
    folder = tmp_path / "data"
    folder.mkdir()
    for name, content in mnist_files.items():
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(scope="session")
def trace():
    def play(env, steps=150):
        """What an agent would see under one fixed sequence of actions."""
        timesteps = [env.reset()]
        for action in np.random.default_rng(0).integers(env.action_spec().num_values, size=steps):
            timesteps.append(env.reset() if timesteps[-1].last() else env.step(int(action)))
        return [(each.step_type, each.reward, each.discount, each.observation.tobytes()) for each in timesteps]

    return play
