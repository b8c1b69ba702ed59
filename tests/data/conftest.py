import gzip
import io
import shutil
import struct

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def write(tmp_path):
    """Saves text, bytes, an image or a dictionary of arrays under `tmp_path`."""

    def save(name, content, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Image.Image):
            content.save(path, **options)
        elif isinstance(content, dict):
            np.savez(path, **content)
        elif isinstance(content, np.ndarray) and path.suffix == ".npy":
            np.save(path, content)
        elif isinstance(content, np.ndarray):
            idx = io.BytesIO()
            idx.write(struct.pack(f">HBB{content.ndim}I", 0, 8, content.ndim, *content.shape))
            idx.write(content.astype(np.uint8).tobytes())
            path.write_bytes(gzip.compress(idx.getvalue()) if path.suffix == ".gz" else idx.getvalue())
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def pack(tmp_path):
    return lambda folder, kind: shutil.make_archive(tmp_path / "packed" / "data", kind, folder.parent, folder.name)


@pytest.fixture
def refused():
    """Checks for the one line that the command line would show."""

    def check(pattern, function, *args, **options):
        with pytest.raises((ValueError, OSError), match=pattern) as raised:
            function(*args, **options)
        assert len(str(raised.value).splitlines()) == 1

    return check


@pytest.fixture
def digits():
    """Grey 6×5 images of three classes, sorted by class as folders are."""
    rng = np.random.default_rng(0)
    return {
        "x_train": rng.integers(256, size=(12, 6, 5), dtype=np.uint8),
        "y_train": np.repeat([0, 1, 2], 4),
        "x_test": rng.integers(256, size=(6, 6, 5), dtype=np.uint8),
        "y_test": np.repeat([0, 1, 2], 2),
    }


@pytest.fixture
def assert_digits(digits):
    def check(dataset):
        for part, split in ("train", dataset.train), ("test", dataset.test):
            np.testing.assert_array_equal(split.inputs, digits[f"x_{part}"][:, None], strict=True)
            np.testing.assert_array_equal(split.labels, digits[f"y_{part}"], strict=True)
            assert split.inputs.flags.c_contiguous
            assert split.inputs.flags.writeable

    return check
