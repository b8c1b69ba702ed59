import numpy as np
import pytest

from ensembayes.experiments.classification import study


@pytest.fixture
def rows(tmp_path):
    """Three clusters, in columns of very different scales, beside a constant one."""
    random = np.random.default_rng(0)
    labels = np.arange(150) % 3
    values = (4 * np.eye(3)[labels] + random.normal(size=(150, 3))) * [1e-4, 1, 1e5] + [0, 1000, 0]
    path = tmp_path / "rows.npz"
    np.savez(path, x=np.c_[values, np.ones(150)], y=labels)
    return path


@pytest.fixture
def images(tmp_path):
    """Noise of 8 by 8 with a bright row, or a bright column."""
    random = np.random.default_rng(0)
    labels, pixels = np.arange(80) % 2, random.integers(0, 60, (80, 8, 8), np.uint8)
    for image, label in zip(pixels, labels, strict=True):
        (image.T if label else image)[random.integers(8)] = 255
    path = tmp_path / "images.npz"
    np.savez(path, x=pixels, y=labels)
    return path


@pytest.fixture
def no_outputs(monkeypatch):
    """Plots take longer than a tiny run does."""

    def touch(folder, data, *_):
        for name in study.output_names(data):
            (folder / name).touch()

    monkeypatch.setattr(study, "write_outputs", touch)
