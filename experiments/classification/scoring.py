"""Labelled examples on which to score a saved posterior."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...support.errors import InputError
from ...support.json_file import read_json
from ...support.messages import dimensions, listing
from ..data import Dataset, Split
from ..data.examples import resized, with_channels
from .inputs.brightness import on_training_scale
from .model import ClassifierModel
from .outputs.predictions import names_in_test_set


def examples_to_score(data: Dataset, posterior: ClassifierModel, where: str) -> Split:
    """The run's own test set, if these are its data. Of other data, their test part, or all if they have none."""
    test = Split(data.test.inputs, data.test.labels, names_in_test_set(data))
    own = data.fingerprint == read_json(posterior.folder / "config.json")["settings"]["data_fingerprint"]
    if everything := data.test_is_held_out and not own:
        inputs, labels = (
            np.concatenate([getattr(data.train, key), getattr(test, key)]) for key in ("inputs", "labels")
        )
        test = Split(inputs, labels, [*(data.train.names or ()), *(test.names or ())])
    known = posterior.class_names
    # Models of format 1 dropped their labels' leading zeros.
    names = [name if name in known or not name.isdecimal() else name.lstrip("0") or "0" for name in data.class_names]
    if new := [name for name, plain in zip(data.class_names, names, strict=True) if plain not in known]:
        raise InputError(f"{where} has other classes than {posterior.folder} ({listing(new)}): leave out --score")
    classes = np.array([known.index(name) for name in names])
    inputs = on_training_scale(_as_in_training(test.inputs, posterior, where), test.names or [], posterior.white)
    if everything:
        print(f"{where} is not the run's own data, and has no test part: scoring every example", file=sys.stderr)
    return Split(inputs, classes[test.labels], test.names)


def _as_in_training(inputs: NDArray[Any], posterior: ClassifierModel, where: str) -> NDArray[Any]:
    shape = posterior.shape
    if inputs.ndim == 4 and len(shape) == 3:
        return with_channels(resized(inputs, (shape[1], shape[2]), where), shape[0])
    if inputs.shape[1:] != shape:
        raise InputError(
            f"{where} has examples of shape {dimensions(inputs.shape[1:])}, but the model takes "
            f"{dimensions(shape)}: give data in the form that it was trained on"
        )
    return inputs
