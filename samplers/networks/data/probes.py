"""What must agree between a network's chains, unlike the weights, which have symmetries."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ...seeding import seeded_generator
from ..model import Model
from .examples import Batch

PROBE_PARTICLES = 16
_PROBE_EXAMPLES = 64
_PROBE_BATCHES = 8


@torch.no_grad()
def probe_outputs(model: Model, inputs: Iterable[Batch], groups: Iterable[Tensor], most: int) -> Tensor:
    """`[S, at most most]`: any learned noise and scales, and predictions on some of the inputs and between them.

    `groups` are the particles, a few at a time.
    """
    generator = seeded_generator(0, "probe")
    probes, chosen, rows = _probes(inputs, generator), None, []
    for group in groups:
        weights, own = model.split(group)[0], group[:, model.network.weights.shape[1] :][:, : most // 2]
        outputs = (model.likelihood.watched(model.network.outputs(weights, probe)) for probe in probes)
        values = torch.cat([part.flatten(1) for part in outputs], 1)
        if chosen is None:
            chosen = torch.randperm(values.shape[1], generator=generator)[: most - own.shape[1]]
        rows.append(torch.cat([own, values[:, chosen]], 1))
    return torch.cat(rows)


def _probes(batches: Iterable[Batch], generator: torch.Generator) -> list[Batch]:
    """Random examples from random batches, and as many stand-ins for unseen ones.

    Chains agree first where the data hold them, so the training examples alone would flatter them.
    """
    kept: list[Batch] = []
    for count, batch in enumerate(batches, 1):
        place = count - 1 if count <= _PROBE_BATCHES else int(torch.randint(count, (), generator=generator))
        if place < _PROBE_BATCHES:
            rows = torch.randperm(len(batch[0]), generator=generator)[:_PROBE_EXAMPLES]
            kept[place : place + 1] = [tuple(part[rows] for part in batch)]
    kept = [tuple(part[: _PROBE_EXAMPLES // len(kept)] for part in inputs) for inputs in kept]
    if not any(map(torch.is_floating_point, kept[0])):
        return kept
    return [tuple(torch.cat([part, _between(part)]) for part in inputs) for inputs in kept]


def _between(inputs: Tensor) -> Tensor:
    """Halfway from each row to the next. Columns of whole numbers, such as ids and masks, stay as they are."""
    if not inputs.is_floating_point():
        return inputs
    return inputs.where((inputs == inputs.round()).all(0), (inputs + inputs.roll(1, 0)) / 2)
