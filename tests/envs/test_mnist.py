import gzip
import hashlib
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import bsuite
import numpy as np
import pytest
from bsuite.utils import datasets

from ensembayes.envs import load
from ensembayes.envs.bsuite import mnist_data
from ensembayes.envs.bsuite.mnist_data import IMAGES, LABELS, load_mnist


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache" / "ensembayes" / "mnist"


@pytest.fixture
def mirror(monkeypatch, mnist_files):
    """A loopback server with the made-up files, which have the expected checksums."""
    state = SimpleNamespace(files=dict(mnist_files), requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.removeprefix("/")
            state.requests.append(name)
            self.send_response(200 if name in state.files else 404)
            self.send_header("Content-Length", len(mnist_files[name]))
            self.end_headers()
            self.wfile.write(state.files.get(name, b""))

    for name, content in mnist_files.items():
        monkeypatch.setitem(mnist_data.SHA256, name, hashlib.sha256(content).hexdigest())
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setattr(mnist_data, "MIRROR", f"http://127.0.0.1:{server.server_port}/")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "args"), [("mnist/0", {}), ("mnist", {"fraction": 0.3}), ("mnist_noise/9", {}), ("mnist_scale/17", {})]
)
def test_the_tasks_equal_bsuites_own(name, args, data_dir, trace, monkeypatch):
    for file in IMAGES, LABELS:
        shutil.copy(data_dir / file, data_dir / file.replace("train", "t10k"))
    bsuites_reader = datasets.load_mnist
    monkeypatch.delattr(datasets, "urlretrieve")
    monkeypatch.setattr(datasets, "load_mnist", lambda: bsuites_reader(str(data_dir)))

    ours = load(name, seed=4, args=args, data_dir=data_dir)
    theirs = bsuite.load(
        ours.experiment, {key: value for key, value in ours.settings.items() if key != "data_checksum"}
    )
    assert trace(ours) == trace(theirs)
    assert ours.bsuite_info() == theirs.bsuite_info()
    assert (ours.observation_spec(), ours.action_spec()) == (theirs.observation_spec(), theirs.action_spec())
    assert ours.reset().observation.min() < 0


@pytest.mark.parametrize("name", ["mnist/0", "mnist_noise/9", "mnist_scale/17"])
def test_unsigned_pixels_change_only_the_upper_half_of_the_bytes(name, data_dir):
    signed, unsigned = (load(name, args=args, data_dir=data_dir) for args in ({}, {"pixels": "Unsigned"}))
    assert (unsigned.bsuite_id, unsigned.args) == (name, {"pixels": "unsigned"})
    for action in range(10):
        as_bsuite, plain = (np.round(255 * env.reset().observation) for env in (signed, unsigned))
        np.testing.assert_array_equal(plain, as_bsuite % 256)
        assert signed.step(action).reward == unsigned.step(action).reward
    assert unsigned.bsuite_info() == signed.bsuite_info() | {"unsigned_pixels": 1}


def test_naming_the_default_pixels_gives_the_same_task(data_dir):
    plain, named = (load("mnist/0", args=args, data_dir=data_dir) for args in ({}, {"pixels": "SIGNED"}))
    assert (named.bsuite_id, named.args, named.settings) == ("mnist/0", {}, plain.settings)


@pytest.mark.parametrize("value", ["uint8", "", True, None, ["unsigned"]])
def test_other_pixels_are_refused(value):
    with pytest.raises(ValueError, match=r"pixels must be signed .* or unsigned"):
        load("mnist/0", args={"pixels": value})


@pytest.mark.parametrize(
    ("layout", "unpacked"),
    [
        ("train-{}-idx{}-ubyte", True),
        ("train-{}.idx{}-ubyte", True),
        ("train-{}.idx{}-ubyte.gz", False),
        ("train-{}-idx{}-ubyte.gz", True),
        ("mnist/train-{}-idx{}-ubyte.gz", False),
        ("MNIST/raw/train-{}-idx{}-ubyte", True),
    ],
)
def test_a_folder_is_read_as_users_have_it_and_left_alone(layout, unpacked, tmp_path, mnist_files, data_dir, trace):
    folder = tmp_path / "mine"
    for name, parts in (IMAGES, ("images", 3)), (LABELS, ("labels", 1)):
        file = folder / layout.format(*parts)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(gzip.decompress(mnist_files[name]) if unpacked else mnist_files[name])
    before = set(tmp_path.rglob("*"))
    env, reference = load("mnist/0", data_dir=str(folder)), load("mnist/0", data_dir=data_dir)
    assert (trace(env), env.settings) == (trace(reference), reference.settings)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("name", [IMAGES, LABELS])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda packed: packed[: len(packed) // 2], "is cut short or damaged"),
        (lambda packed: packed[:20] + bytes(8) + packed[28:], "is cut short or damaged"),
        (lambda packed: gzip.decompress(packed)[:-1], "is cut short or damaged"),
        (lambda packed: gzip.decompress(packed) + b"\0", "is cut short or damaged"),
        (lambda packed: gzip.decompress(packed)[:6], "is not an IDX file"),
        (lambda packed: b"", "is not an IDX file"),
        (lambda packed: b"<html>403 Forbidden</html>", "is not an IDX file"),
    ],
)
def test_a_damaged_file_is_named(name, damage, message, data_dir, mnist_files):
    (data_dir / name).write_bytes(damage(mnist_files[name]))
    with pytest.raises(ValueError, match=f"{name} {message}"):
        load("mnist/0", data_dir=data_dir)


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        (LABELS, np.zeros(49), "has 49 labels"),
        (LABELS, np.full(50, 26), "has the label 26"),
        (IMAGES, np.zeros(50), "is not an IDX file of a 3-dimensional"),
        (IMAGES, np.zeros((0, 28, 28)), "holds no images"),
    ],
)
def test_a_wrong_file_is_named(name, array, message, data_dir, idx_bytes):
    (data_dir / name).write_bytes(idx_bytes(array))
    with pytest.raises(ValueError, match=f"{name} {message}"):
        load("mnist/0", data_dir=data_dir)


def test_a_fraction_must_keep_an_image(data_dir):
    with pytest.raises(ValueError, match="keeps none of the 50 images"):
        load("mnist", args={"fraction": 0.01}, data_dir=data_dir)


def test_a_data_dir_without_the_files_is_refused_with_no_download(data_dir, mirror):
    (data_dir / LABELS).unlink()
    with pytest.raises(FileNotFoundError, match=f"does not hold both .*--data-dir .*{LABELS}"):
        load("mnist/0", data_dir=data_dir)
    with pytest.raises(FileNotFoundError, match="typo is not a folder"):
        load("mnist/0", data_dir=data_dir / "typo")
    assert mirror.requests == []


def test_files_are_read_again_only_when_they_change(data_dir, idx_bytes):
    first = load_mnist(data_dir)
    assert load_mnist(data_dir) is first
    (data_dir / LABELS).write_bytes(idx_bytes(np.zeros(50)))
    assert load("mnist/0", data_dir=data_dir).settings["data_checksum"] != first.checksum


def test_rewinding_needs_no_files(data_dir, trace):
    env = load("mnist/0", data_dir=data_dir)
    steps = trace(env)
    shutil.rmtree(data_dir)
    env.rewind()
    assert trace(env) == steps


def test_bsuites_shared_folder_spares_the_download_of_a_genuine_file_alone(data_dir, mirror, idx_bytes):
    genuine = load_mnist(data_dir).checksum
    (data_dir / LABELS).write_bytes(gzip.compress(idx_bytes(np.zeros(50))))
    data_dir.rename(mnist_data.BSUITE_FOLDER)
    assert (load_mnist().checksum, mirror.requests) == (genuine, [LABELS])


def test_the_files_are_downloaded_once(mirror, cache, mnist_files):
    for bsuite_id in "mnist/0", "mnist_noise/1":
        assert load(bsuite_id).reset().observation.shape == (28, 28)
    assert mirror.requests == [IMAGES, LABELS]
    assert {file.name: file.read_bytes() for file in cache.iterdir()} == mnist_files


@pytest.mark.parametrize(
    ("damage", "reason"),
    [(lambda sent: sent[:-9], "IncompleteRead"), (lambda sent: sent[::-1], "wrong checksum"), (None, "Not Found")],
)
def test_a_failed_download_is_not_kept(damage, reason, mirror, cache, mnist_files):
    del mirror.files[LABELS]
    if damage:
        mirror.files[LABELS] = damage(mnist_files[LABELS])
    with pytest.raises(ConnectionError, match=f"{reason}.*--data-dir"):
        load("mnist/0")
    assert [file.name for file in cache.iterdir()] == [IMAGES]

    mirror.files = mnist_files
    assert len(load_mnist().labels) == 50
    assert mirror.requests == [IMAGES, LABELS, LABELS]


def test_without_a_network_one_line_says_where_to_put_the_files(cache):
    with pytest.raises(ConnectionError) as raised:
        load("mnist_scale/0")
    (line,) = str(raised.value).splitlines()
    assert all(part in line for part in (IMAGES, LABELS, str(cache), "--data-dir"))


def test_a_silent_server_times_out(monkeypatch):
    monkeypatch.setattr("ensembayes.support.downloads.TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(mnist_data, "MIRROR", f"http://127.0.0.1:{silent.getsockname()[1]}/")
        with pytest.raises(ConnectionError, match=r"timed out.*--data-dir"):
            load("mnist/0")
