import numpy as np
import pytest
import torch

from ensembayes.experiments.classification.inputs.preparation import Preparation, network_shape


def prepared(model, train, new=None):
    inputs = Preparation.fit(model, train).apply(train if new is None else new, torch.device("cpu"))
    return inputs.batch(slice(None)).numpy()


def test_features_lose_their_units_and_an_outlier_does_not_flatten_its_column():
    rows = np.random.default_rng(0).normal(size=(500, 2))
    plain = prepared("fnn", rows)
    np.testing.assert_allclose(prepared("fnn", rows * [1e-9, 1e9] + [5e-9, -3e9]), plain, atol=1e-5)
    rows[0] = 1e8
    np.testing.assert_allclose(prepared("fnn", rows)[1:], plain[1:], atol=0.05)


def test_rare_values_stay_small_and_constant_columns_are_ignored():
    rows = np.zeros((1000, 2), np.uint8)
    rows[0, 0] = 1
    rare, constant = prepared("fnn", rows, np.array([[1, 200]], np.uint8))[0]
    assert 0.5 < rare < 1
    assert constant == 0


def test_each_channel_is_standardised_by_the_training_set():
    images = (np.random.default_rng(0).random((20, 3, 8, 8)) * np.reshape([255, 20, 90], (3, 1, 1))).astype(np.uint8)
    expected = (images - images.mean((0, 2, 3), keepdims=True)) / images.std((0, 2, 3), keepdims=True)
    np.testing.assert_allclose(prepared("lenet", images, images[:2]), expected[:2], atol=1e-5)


def test_flat_rows_become_squares_and_cubes():
    assert network_shape("lenet", (784,)) == (1, 28, 28)
    assert network_shape("vol-cnn", (1000,)) == (1, 10, 10, 10)


@pytest.mark.parametrize(
    ("model", "shape", "cure"),
    [("lenet", (4,), "fnn"), ("lenet", (1, 9, 9, 9), "vol-cnn"), ("view-cnn", (3, 32, 32), "lenet")],
)
def test_a_model_that_does_not_fit_is_named_with_one_that_does(model, shape, cure):
    with pytest.raises(ValueError, match=f"{model} takes .* use --model {cure}"):
        network_shape(model, shape)
