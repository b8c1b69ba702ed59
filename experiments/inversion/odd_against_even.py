"""The paper's classification: a sigmoid forward model, and a Gaussian likelihood on labels of 0 and 1."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...models import KitchenSinks
from ...models.kitchen_sinks.limits import check_fit_size
from ...samplers.seeding import seeded_generator
from ...support.errors import InputError
from ..data import Dataset, Split, load_dataset, write_table
from ..runner.folder import Summary
from .published import ODD_AGAINST_EVEN
from .settings import MnistSettings
from .study import PUBLISHED, Inversion, ignoring_narrow_bands

_PREDICTIONS = "predictions.csv"
_SMALLEST_PROBABILITY = 1e-12


class OddAgainstEven(Inversion):
    command, outputs = "invert mnist", (_PREDICTIONS,)

    def __init__(self, settings: MnistSettings, source: Path | None) -> None:
        data = load_dataset(source or "mnist")
        if others := [name for name in data.class_names if not name.isdecimal()]:
            raise InputError(
                f"{source} has a class {others[0]!r}, which is neither odd nor even: give images of digits"
            )
        pixels = math.prod(data.train.inputs.shape[1:])
        check_fit_size(min(len(data.train), settings.train_size), pixels, 1, 1, settings.frequencies)
        self._data, self._settings = data, settings
        self.identity = settings.stored() | {"data_fingerprint": data.fingerprint}

    @ignoring_narrow_bands()
    def _invert(self, folder: Path) -> Summary:
        data, settings = self._data, self._settings
        order = torch.randperm(len(data.train), generator=seeded_generator(settings.seed, "odd against even"))
        inputs, odd = (part[order[: settings.train_size]] for part in _examples(data, data.train))
        options: dict[str, Any] = PUBLISHED | {
            "method": settings.method,
            "num_frequencies": settings.frequencies,
            "seed": settings.seed,
        }
        few = slice(settings.learning_size)
        # A few examples can be separated, so learning the noise from them would drive it to 0.
        options |= {"noise_sd": settings.noise_sd, "length_scale": _shared_length_scale(inputs[few])}
        pilot = KitchenSinks(torch.sigmoid, learn=["length_scale", "prior_variance"], **options)
        model = pilot.fit(inputs[few], odd[few])
        if len(inputs) > settings.learning_size:
            options |= pilot.hyperparameters
            model = KitchenSinks(torch.sigmoid, learn=False, **options).fit(inputs, odd)

        test_inputs, test_odd = _examples(data, data.test)
        chance_of_odd = model.predict(test_inputs)[0][:, 0]
        chance_of_truth = chance_of_odd.where(test_odd, 1 - chance_of_odd).clamp(min=_SMALLEST_PROBABILITY)
        rows = zip(range(len(test_odd)), test_odd.int().tolist(), chance_of_odd.tolist(), strict=True)
        write_table(folder / _PREDICTIONS, ["example", "odd", "probability_odd"], rows)
        return {
            "method": settings.method,
            "features": 2 * settings.frequencies,
            "train_examples": len(inputs),
            "test_examples": len(test_odd),
            "test_error": float(((chance_of_odd > 0.5) != test_odd).double().mean()),
            "nll": float(-chance_of_truth.log().mean()),
            "hyperparameters": {name: value.tolist() for name, value in model.hyperparameters.items()},
            "converged": pilot.converged and model.converged,
        }

    def describe(self, summary: Summary) -> str:
        text = (
            "Odd against even by {method}, with {features:,} features and {train_examples:,} images\n"
            "Test error {test_error:.2%} of {test_examples:,}, NLL {nll:.3f}"
        ).format_map(summary)
        if not summary["converged"]:
            text += ": NOT CONVERGED"
        if published := ODD_AGAINST_EVEN.get(summary["features"]):
            text += "\nPublished, for all of MNIST: test error {:.1%}, NLL {:.3f}".format(*published)
        return text


def _shared_length_scale(images: Tensor) -> float:
    """Pixels have one unit. A scale for each would magnify those that are nearly always blank."""
    return float(images.double().var(0, correction=0).sum().sqrt() / 2) or 1.0


def _examples(data: Dataset, split: Split) -> tuple[Tensor, Tensor]:
    """Pixels need no scaling, since the length scale starts from their spread."""
    odd = torch.tensor([int(name) % 2 == 1 for name in data.class_names])
    return torch.tensor(split.inputs).flatten(1), odd[torch.tensor(split.labels)]
