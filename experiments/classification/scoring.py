"""Labelled examples on which to score a saved posterior."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...support.errors import InputError
from ...support.json_file import read_json
from ..data import Dataset, Split
from ..data.examples import resized, with_channels
from ..data.messages import dimensions, listing
from .inputs.brightness import on_training_scale
from .outputs.predictions import names_in_test_set
from .posterior import ClassifierPosterior


def examples_to_score(data: Dataset, posterior: ClassifierPosterior, where: str) -> Split:
    """The run's own test set, if these are its data. Of other data, their test part, or all if they have none."""
    test = Split(data.test.inputs, data.test.labels, names_in_test_set(data))
    own = data.fingerprint == read_json(posterior.folder / "config.json")["settings"]["data_fingerprint"]
    if everything := data.test_is_held_out and not own:
        inputs, labels = (
            np.concatenate([getattr(data.train, key), getattr(test, key)]) for key in ("inputs", "labels")
        )
        test = Split(inputs, labels, [*(data.train.names or ()), *(test.names or ())])
    if new := [name for name in data.class_names if name not in posterior.class_names]:
        raise InputError(f"{where} has other classes than {posterior.folder} ({listing(new)}): leave out --score")
    classes = np.array([posterior.class_names.index(name) for name in data.class_names])
    inputs = on_training_scale(_as_in_training(test.inputs, data, posterior, where), test.names or [], posterior.white)
    if everything:
        print(f"{where} is not the run's own data, and has no test part: scoring every example", file=sys.stderr)
    return Split(inputs, classes[test.labels], test.names)


def _as_in_training(inputs: NDArray[Any], data: Dataset, posterior: ClassifierPosterior, where: str) -> NDArray[Any]:
    shape, given, wanted = posterior.shape, data.feature_names, posterior.feature_names
    if inputs.ndim == 4 and len(shape) == 3:
        return with_channels(resized(inputs, (shape[1], shape[2]), where), shape[0])
    if given is None or wanted is None:
        if inputs.shape[1:] != shape:
            raise InputError(
                f"{where} has examples of shape {dimensions(inputs.shape[1:])}, but the model takes "
                f"{dimensions(shape)}: give data in the form that it was trained on"
            )
        return inputs
    if differing := sorted(set(given) ^ set(wanted)):
        raise InputError(
            f"{where} has other columns or categories than {posterior.folder} ({listing(differing)}): "
            "give data like those, or leave out --score"
        )
    return inputs[:, [given.index(name) for name in wanted]]
