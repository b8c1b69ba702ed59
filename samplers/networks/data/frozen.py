"""Run the frozen part of a module once, and for each particle only the *tail*: what depends on the sampled weights."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor, nn

from ....support.errors import PerformanceWarning, warn
from ....support.progress import QUIET_SECONDS, counted_progress
from ...posteriors.start_checks import MAX_VALUES
from ..module import TRIAL_ERRORS, ModuleNetwork, doubled, nudged
from ..network import Network, split_by_name
from .examples import Batch, BatchedExamples, Examples, in_memory
from .sources import Source
from .tape import Tape, record

# Examples in one pass through the frozen part, which bounds the memory of its activations.
_ROWS = 64
_TRIAL_ROWS = 4
# A frozen part of fewer weights is not worth a warning.
_LARGE = 10**6


class _Tail(Network):
    """Its inputs are the tape's features."""

    def __init__(self, whole: Network, tape: Tape) -> None:
        self.shapes, self.weights, self.fixed = whole.shapes, whole.weights, whole.fixed
        self.tape, self.vectorised, self._linear = tape, True, tape.as_linear(len(whole.shapes))

    def outputs(self, particles: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        if len(inputs[0]) == 1:
            return self.replayed(particles, doubled(inputs))[:, :1]
        return self.replayed(particles, inputs)

    def replayed(self, particles: Tensor, features: Sequence[Tensor]) -> Tensor:
        parts, member = list(split_by_name(particles, self.shapes).values()), partial(self.tape.replay, features)
        if self._linear and parts[self._linear[0]].ndim == 3:  # all particles as one wide layer, which beats vmap
            layer = [parts[index] for index in self._linear]
            wide = nn.functional.linear(features[0], *(part.flatten(0, 1) for part in layer))
            return wide.view(*wide.shape[:-1], len(particles), -1).movedim(-2, 0).contiguous()
        if self.vectorised and len(particles) > 1:
            with suppress(RuntimeError):  # recurrent layers, for one
                outputs: Tensor = torch.vmap(member)(parts)
                return outputs
        outputs = torch.stack([member([part[index] for part in parts]) for index in range(len(particles))])
        self.vectorised &= len(particles) == 1  # only now is it clear that the fault was vmap's
        return outputs


class _Tails(Network):
    """A tail for each batch, which suits any shapes and padding. Its input `[B, 2]` numbers one batch, and its rows."""

    def __init__(self, whole: Network) -> None:
        self.shapes, self.weights, self.fixed = whole.shapes, whole.weights, whole.fixed
        self.batches: list[tuple[_Tail, Batch]] = []

    def add(self, whole: ModuleNetwork, inputs: Sequence[Tensor]) -> Batch | None:
        """Run the frozen part. Returns what stands for these inputs from now on, or None if there is no tail."""
        count = len(inputs[0])
        with torch.inference_mode(False), torch.enable_grad():  # so that the tape shows where the module turns it off
            inputs = [part.clone() for part in (doubled(inputs) if count == 1 else inputs)]
            parts = list(split_by_name(whole.weights[0].clone(), whole.shapes).values())
            call = partial(whole.call, [part.clone() for part in inputs])
            if (recorded := record(call, parts, list(whole.fixed.values()))) is None:
                return None
            tail, features = _Tail(whole, recorded[0]), recorded[1]
            if (route := tail.tape.route) not in whole.verdicts:
                whole.verdicts[route] = _stands_in(tail, features, whole, inputs)
        if not whole.verdicts[route]:
            return None
        self.batches.append((tail, features))
        return (torch.stack([torch.full((count,), len(self.batches) - 1), torch.arange(count)], 1),)

    def outputs(self, particles: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        tail, features = self.batches[int(inputs[0][0, 0])]
        return tail.replayed(particles, features)[:, inputs[0][:, 1]]


def with_frozen_part_run(network: Network, source: Source) -> tuple[Network, Examples]:
    """A tail and examples for it, which stand in for the network and the data; or those, if none can."""
    like = network.weights
    if not (isinstance(network, ModuleNetwork) and _has_tail(network, source.first[:-1])):
        return network, source.examples(like)
    if not source.repeats(like):
        examples = source.examples(like)
        _warn_of(network, "the DataLoader gives other examples in each pass. full_batch=True keeps one pass")
        return network, examples
    tails, batches, kept, done = _Tails(network), [], 0, 0
    with counted_progress("example", None, True, delay=QUIET_SECONDS) as show:
        for *inputs, targets in source.shuffled() if source.batch_size else _chunks(source.in_order()):
            if kept > MAX_VALUES or (places := tails.add(network, inputs)) is None:
                _warn_of(network, "its results on these data cannot be kept. Sample fewer layers, or use less data")
                return network, source.examples(like)
            batches.append((*places, targets))
            kept, done = kept + sum(part.numel() for part in tails.batches[-1][1]), done + len(targets)
            show(done, "running the frozen layers")
    if joined := _with_features(tails, batches):
        return tails.batches[0][0], in_memory(joined, source.batch_size)
    return tails, BatchedExamples(batches, exact=source.batch_size is None or len(batches) == 1)


def tails_on(network: Network, inputs: Batch) -> Iterator[tuple[Network, Batch]]:
    """For one use: networks and their inputs, whose outputs in turn are those of `network` on `inputs`."""
    if not (isinstance(network, ModuleNetwork) and _has_tail(network, inputs)):
        yield network, inputs
        return
    for chunk in _chunks([inputs]):
        tails = _Tails(network)
        places = tails.add(network, chunk)
        yield (network, chunk) if places is None else (tails, places)


def _has_tail(network: ModuleNetwork, inputs: Sequence[Tensor]) -> bool:
    """Whether a tail can be had on the first few examples, and spares most frozen weights."""
    if not _frozen_count(network.fixed.values()):
        return False
    if "tail" not in network.verdicts:
        inputs, tails = [part[:_TRIAL_ROWS] for part in inputs], _Tails(network)
        network.outputs(network.weights, inputs)  # errors here are the user's, and those below are the trial's
        with suppress(*TRIAL_ERRORS):
            tails.add(network, inputs)
        if holds := bool(tails.batches):
            tape = tails.batches[0][0].tape
            holds = 2 * _frozen_count(tape.constants[i] for i in tape.constants_read) < _frozen_count(tape.constants)
        else:
            _warn_of(
                network,
                "its forward cannot be replayed: it should not branch on results of the sampled weights, "
                "or write them into other tensors, as += does",
            )
        network.verdicts["tail"] = holds
    return network.verdicts["tail"]


def _stands_in(tail: _Tail, features: Batch, whole: Network, inputs: Sequence[Tensor]) -> bool:
    """Whether the tail gives the module's outputs and gradient at other particles."""
    leaves = nudged(whole.weights.clone(), 2).requires_grad_()
    with suppress(*TRIAL_ERRORS):
        both = tail.replayed(leaves, features), whole.outputs(leaves, inputs)
        # vmap refuses shapes that depend on values, from which Python could have learned those unseen.
        if _close(*both) and (tail.vectorised or not tail.tape.chooses):
            direction = nudged(both[0].new_zeros(1, both[0].numel()), 1).view(both[0].shape)
            return _close(*(torch.autograd.grad((direction * outputs).sum(), leaves)[0] for outputs in both))
    return False


def _with_features(tails: _Tails, batches: Sequence[Batch]) -> list[Batch] | None:
    """The batches as features, if one tail serves any choice of their rows. One large batch is much faster."""
    (tail, first), joined = tails.batches[0], []
    for (other, features), (_, targets) in zip(tails.batches, batches, strict=True):
        shapes = [(max(len(targets), 2), *part.shape[1:]) for part in first]
        if not (first and other.tape.does_the_same_as(tail.tape) and [part.shape for part in features] == shapes):
            return None
        joined.append((*(part[: len(targets)] for part in features), targets))
    if len({batch[-1].shape[1:] for batch in joined}) > 1:
        return None
    # Rows of two batches, in another order and number than in either.
    particles, ends = nudged(tails.weights, 2), (0, 0, -1)
    features = tuple(torch.cat(parts).flip(0) for parts in zip(*(joined[end][:-1] for end in ends), strict=True))
    with suppress(*TRIAL_ERRORS):
        expected = torch.cat([tails.outputs(particles, batches[end][:-1]) for end in ends], 1).flip(1)
        if _close(tail.outputs(particles, features), expected):
            return joined
    return None


def _close(found: Tensor, expected: Tensor) -> bool:
    scale = float(expected.detach().nan_to_num(0, 0, 0).abs().max())
    return found.shape == expected.shape and found.allclose(expected, 1e-4, 1e-4 * scale, equal_nan=True)


def _chunks(batches: Iterable[Batch]) -> Iterator[Batch]:
    for batch in batches:
        yield from zip(*(torch.split(part, _ROWS) for part in batch), strict=True)


def _frozen_count(fixed: Iterable[Tensor]) -> int:
    return sum(value.numel() for value in fixed if isinstance(value, nn.Parameter))


def _warn_of(network: Network, cause: str) -> None:
    if _frozen_count(network.fixed.values()) > _LARGE:
        warn(PerformanceWarning, f"the module's frozen part runs again for every gradient, since {cause}")
