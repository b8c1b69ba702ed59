import dataclasses
import hashlib
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import numpy as np
import pytest

from ensembayes.envs.bsuite import mnist_data
from ensembayes.experiments.data import load_dataset, well_known

MNIST = "{part}-{role}-idx{axes}-ubyte.gz"
IMAGES = np.random.default_rng(0).integers(256, size=(4, 3, 32, 32), dtype=np.uint8)


@pytest.fixture
def idx_folder(write, digits, tmp_path):
    def make(pattern=MNIST, test="t10k"):
        for key, array in digits.items():
            part, role = test if "test" in key else "train", "images" if "x" in key else "labels"
            write("idx/" + pattern.format(part=part, role=role, axes=array.ndim), array)
        return tmp_path / "idx"

    return make


@pytest.mark.parametrize(
    ("pattern", "test"),
    [
        (MNIST, "t10k"),
        ("{part}-{role}.idx{axes}-ubyte", "t10k"),
        ("MNIST/raw/{part}-{role}-idx{axes}-ubyte", "t10k"),
        ("{part}-{role}-idx{axes}-ubyte/{part}-{role}-idx{axes}-ubyte", "t10k"),
        ("emnist-digits-{part}-{role}-idx{axes}-ubyte.gz", "test"),
        ("{part}_{role}.idx", "Test"),
    ],
)
def test_idx_files_go_by_their_usual_names(idx_folder, assert_digits, pattern, test):
    assert_digits(load_dataset(idx_folder(pattern, test)))


def test_one_file_picks_its_set_from_several(idx_folder, assert_digits, refused):
    idx_folder(MNIST.removesuffix(".gz"))
    assert_digits(load_dataset(idx_folder()))
    folder = idx_folder("letters-" + MNIST)
    refused("several IDX sets", load_dataset, folder)
    assert_digits(load_dataset(folder / "letters-train-images-idx3-ubyte.gz"))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("t10k-images-idx3", lambda content: content[:-1], "is cut short"),
        ("t10k-images-idx3", lambda content: content[:4] + struct.pack(">3I", *[2**16] * 3), "too large"),
        ("t10k-images-idx3", lambda content: np.zeros(6), "holds labels, not images"),
        ("train-labels-idx1", lambda content: np.zeros(11), "has 11 labels"),
        ("train-labels-idx1", lambda content: b"<html>", "is not an IDX file"),
    ],
)
def test_a_damaged_idx_file_is_named(idx_folder, write, refused, name, damage, message):
    file = idx_folder(MNIST.removesuffix(".gz")) / f"{name}-ubyte"
    refused(f"{name}-ubyte .*{message}", load_dataset, write(file, damage(file.read_bytes())).parent)


def test_a_missing_idx_file_is_named(idx_folder, refused):
    folder = idx_folder()
    (folder / "t10k-labels-idx1-ubyte.gz").unlink()
    refused("t10k-images-idx3-ubyte.gz has no file of labels", load_dataset, folder)


def batch(images, *labels):
    return np.column_stack([*labels, images.reshape(len(images), -1)]).astype(np.uint8).tobytes()


@pytest.mark.parametrize("kind", [None, "gztar"])
def test_cifar_10(write, pack, tmp_path, kind):
    write("cifar/data_batch_1.bin", batch(IMAGES[:1], [9]))
    write("cifar/data_batch_2.bin", batch(IMAGES[1:3], [0, 9]))
    write("cifar/test_batch.bin", batch(IMAGES[3:], [0]))
    write("cifar/batches.meta.txt", "\r\n".join("abcdefghij") + "\n\n")
    data = load_dataset(pack(tmp_path / "cifar", kind) if kind else tmp_path)
    np.testing.assert_array_equal(np.concatenate([data.train.inputs, data.test.inputs]), IMAGES, strict=True)
    assert (data.train.labels.tolist(), data.test.labels.tolist(), data.class_names) == ([1, 0, 1], [0], ["a", "j"])


def test_cifar_100_has_two_kinds_of_label(write, tmp_path, refused):
    for name in "train.bin", "test.bin":
        write(name, batch(IMAGES, [0, 0, 19, 19], [99, 5, 6, 7]))
    fine, coarse = load_dataset(tmp_path), load_dataset(tmp_path, label="coarse")
    np.testing.assert_array_equal(fine.test.inputs, IMAGES)
    assert (fine.class_names, coarse.class_names) == (["5", "6", "7", "99"], ["0", "19"])
    refused("--label fine or --label coarse", load_dataset, tmp_path, label="medium")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("data_batch_1.bin", batch(IMAGES, [0, 1, 0, 1])[:-1], "data_batch_1.bin is cut short"),
        ("data_batch_1.bin", batch(IMAGES, [0, 1, 0, 10]), "has the label 10"),
        ("cifar-10-batches-py/data_batch_1", b"", "the Python version of CIFAR.*use the binary version"),
    ],
    ids=["cut", "label", "pickled"],
)
def test_a_faulty_cifar_folder_is_named(write, refused, tmp_path, name, content, message):
    write(name, content)
    refused(message, load_dataset, tmp_path)


@pytest.fixture
def mirror(idx_folder, tmp_path, monkeypatch):
    """The only known set is made up, and lies on a loopback server."""
    state = SimpleNamespace(folder=idx_folder(), requests=[])

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            state.requests.append(self.path)

    contents = {file.name: file.read_bytes() for file in sorted(state.folder.iterdir())}
    files = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=state.folder)) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        known = dataclasses.replace(well_known.KNOWN_SETS["fashion-mnist"], mirror=url, files=files)
        monkeypatch.setattr(well_known, "KNOWN_SETS", {"fashion-mnist": known})
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        server.shutdown()


def test_a_known_name_is_downloaded_once(mirror, assert_digits, tmp_path, capsys):
    assert_digits(load_dataset("fashion-mnist"))
    assert "downloading" in capsys.readouterr().err
    assert load_dataset("Fashion_MNIST").class_names == ["T-shirt/top", "Trouser", "Pullover"]
    assert len(mirror.requests) == len(list(tmp_path.glob("cache/ensembayes/fashion-mnist/*"))) == 4


@pytest.mark.parametrize("reason", ["wrong checksum", "not found"])
def test_a_failed_download_is_not_kept_and_the_next_goes_on(mirror, refused, assert_digits, reason):
    served = mirror.folder / mnist_data.LABELS
    content = served.read_bytes()
    served.write_bytes(content + b"\0") if reason == "wrong checksum" else served.unlink()
    refused(f"{reason}.*put .* in .*cache/ensembayes/fashion-mnist", load_dataset, "fashion-mnist")
    served.write_bytes(content)
    assert_digits(load_dataset("fashion-mnist"))
    assert len(mirror.requests) == 5


def test_an_overlong_download_is_broken_off(mirror, refused, monkeypatch):
    monkeypatch.setattr("ensembayes.support.downloads.MAX_DOWNLOAD_BYTES", 10)
    refused("larger than the 10 bytes", load_dataset, "fashion-mnist")


def test_a_path_wins_over_a_name_and_a_typo_is_not_fetched(mirror, refused, assert_digits):
    mirror.folder.rename("fashion-mnist")
    assert_digits(load_dataset("fashion-mnist"))
    refused("fashon does not exist: give a file, a folder or one of fashion-mnist", load_dataset, "fashon")
    refused("path of the data is empty", load_dataset, "")
    assert mirror.requests == []
