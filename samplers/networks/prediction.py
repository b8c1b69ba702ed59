"""The posterior predictive distribution on some inputs: a weighted mixture over the draws."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from ...support.errors import InputError
from ...support.progress import QUIET_SECONDS, counted_progress
from ..posteriors.diagnostics import effective_sample_size, r_hat
from ..posteriors.start_checks import check_count, check_size
from ..seeding import seeded_generator
from ..weights import ancestors_at
from .data.examples import Batch, as_batch
from .data.frozen import tails_on
from .data.sources import inputs_to_predict
from .likelihoods import IGNORED_LABEL, CategoricalLikelihood, FunctionLikelihood, GaussianLikelihood, Likelihood
from .model import Model, pieces
from .network import Network

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NEWTON_STEPS, _SCORE_TOLERANCE, _BISECTIONS = 8, 1e-4, 30
# With so many draws, the share beyond an end of a 95% interval has a standard error of 0.16%.
_INTERVAL_DRAWS = 10_000
_VALUES_AT_ONCE = 2**22


class Prediction:
    """`outputs` `[S, B, ...]` holds each draw's network output, and `weights` `[S]` the draws' weights.

    Where a method takes `noise`, True means a new observation, and False the network's own prediction: its output,
    its distribution's mean, or its class probabilities.
    """

    def __init__(
        self,
        outputs: Tensor,
        weights: Tensor,
        likelihood: Likelihood,
        own: Tensor,
        chains: int | None,
        targets: Tensor | None = None,
    ) -> None:
        self.outputs, self.weights = outputs, weights
        self._likelihood, self._own, self._chains, self._targets = likelihood, own, chains, targets

    @classmethod
    def of(cls, outputs: Tensor, likelihood: Likelihood, weights: Tensor | None = None) -> Self:
        """The mixture of any networks' outputs `[S, B, ...]`, by default with equal weights."""
        weights = outputs.new_full((len(outputs),), 1 / len(outputs)) if weights is None else weights
        return cls(outputs, weights, likelihood, outputs.new_empty(len(outputs), 0), None)

    @property
    def mean(self) -> Tensor:
        """`[B, ...]`: the mean of a new observation, or of the class probabilities."""
        return self._average(self._likelihood.expected(self.outputs))

    @cached_property
    def log_probabilities(self) -> Tensor:
        """`[B, ..., classes]`: the logarithm of the mean probabilities, which stays finite where they round to 0."""
        return (self._class_logs + self.weights.log().view(-1, *[1] * (self.outputs.ndim - 1))).logsumexp(0)

    @cached_property
    def entropy(self) -> Tensor:
        """`[B, ...]`: the total uncertainty about the class, in nats."""
        return entropy_of(self.log_probabilities)

    @property
    def mutual_information(self) -> Tensor:
        """`[B, ...]`: the part of the entropy that comes from the draws' disagreement."""
        return (self.entropy - self._average(entropy_of(self._class_logs))).clamp(min=0)

    def interval(self, level: float = 0.95, *, noise: bool | None = None) -> tuple[Tensor, Tensor]:
        """The lower and upper ends `[B, ...]` of central intervals. By default they include the noise of a quantity."""
        if not 0 < level < 1:
            raise InputError(f"level must be above 0 and below 1, not {level}")
        likelihood, tails = self._likelihood, ((1 - level) / 2, (1 + level) / 2)
        if isinstance(likelihood, GaussianLikelihood) and noise is not False:
            sd = likelihood.noise_sd(self._own, self.outputs.ndim)
            lower, upper = (self._mixture_quantile(sd, tail) for tail in tails)
        elif likelihood.has_noise(self.outputs) and noise is not False:
            lower, upper = self._simulated_quantiles(tails)
        elif noise:
            raise InputError("labels, and a likelihood given as a log density, have no noise to add: pass noise=False")
        else:
            lower, upper = weighted_quantiles(likelihood.expected(self.outputs), self.weights, tails)
        return lower, upper

    def draws(self, count: int, *, noise: bool | None = None, seed: int = 0) -> Tensor:
        """`[count, B, ...]`, each from one network. By default they are observations, if the likelihood can draw."""
        check_count("count", count, 1)
        check_size("the draws", count * self.outputs[0].numel(), "ask for fewer")
        generator = seeded_generator(seed, "predictive draws", self.outputs.device)
        chosen = self.weights.new_empty(count, dtype=torch.float64).uniform_(generator=generator)
        chosen = ancestors_at(self.weights, chosen)
        if not isinstance(self._likelihood, FunctionLikelihood) if noise is None else noise:
            return self._likelihood.draw(self.outputs[chosen], self._own[chosen], generator)
        return self._likelihood.expected(self.outputs[chosen])

    def log_density(self, targets: Any = None) -> Tensor:
        """`[B]`: the log predictive density of each example's target. Its negative mean is the test NLL.

        By default the targets are those that came with the inputs, in a `DataLoader` or as "labels".
        """
        if targets is None and self._targets is None:
            raise InputError("no targets came with the inputs: pass them to log_density")
        (targets,) = as_batch([self._targets if targets is None else targets], self.outputs)
        if len(targets) != self.outputs.shape[1]:
            raise InputError(f"there are {self.outputs.shape[1]} inputs, but {len(targets)} targets")
        self._likelihood.check(self.outputs[0, :7], targets)
        return (self._likelihood.log_prob(self.outputs, targets, self._own) + self.weights.log()[:, None]).logsumexp(0)

    def ess(self) -> Tensor:
        """The chains' effective sample size for each prediction."""
        return effective_sample_size(by_chain(self._likelihood.expected(self.outputs), self._chains))

    def r_hat(self) -> Tensor:
        """Split R-hat for each prediction. Unlike that of the weights, it ignores the network's symmetries."""
        return r_hat(by_chain(self._likelihood.expected(self.outputs), self._chains))

    def plot(self, x: Any = None, observed: Any = None, *, level: float = 0.95) -> "Figure":
        """The mean and its intervals, with a panel for each of the first 12 outputs or classes.

        Args:
            x: one number for each example. Without it, or with several, examples are ranked by their prediction.
            observed: the examples' targets; or a pair `(x, targets)` of other examples, such as the training data.
            level: the intervals' probability.
        """
        from .predictive_plot import predictive_plot  # matplotlib is slow to import

        bands = {"of the mean": self.interval(level, noise=False)}
        if self._likelihood.has_noise(self.outputs):
            bands = {"with noise": self.interval(level)} | bands
        bands = {f"{100 * level:g}% {name}": ends for name, ends in bands.items()}
        return predictive_plot(self.mean, bands, x, self._targets if observed is None else observed)

    @cached_property
    def _class_logs(self) -> Tensor:
        """Each draw's log probabilities, with the classes last."""
        if not isinstance(self._likelihood, CategoricalLikelihood):
            raise InputError("only a CategoricalLikelihood has classes: read mean and interval()")
        return self.outputs.movedim(2 if self._likelihood.class_axis == 1 else -1, -1).log_softmax(-1)

    def _average(self, values: Tensor) -> Tensor:
        return torch.tensordot(self.weights, values, 1)  # type: ignore[no-any-return]

    def _simulated_quantiles(self, shares: tuple[float, ...]) -> Tensor:
        """From draws, since torch has no distribution function for a Student-t, a Poisson and most others."""
        check_size("an example's draws", _INTERVAL_DRAWS * self.outputs[0, 0].numel(), "pass noise=False")
        generator = seeded_generator(0, "intervals", self.outputs.device)
        chosen = ancestors_at(self.weights, (torch.arange(_INTERVAL_DRAWS).to(self.weights) + 0.5) / _INTERVAL_DRAWS)
        rows, ends = _VALUES_AT_ONCE // _INTERVAL_DRAWS // self.outputs[0, 0].numel(), []
        for part in torch.split(self.outputs, max(rows, 1), 1):
            draws = self._likelihood.draw(part[chosen], self._own[chosen], generator).movedim(0, -1).contiguous()
            ends.append(torch.stack([draws.kthvalue(max(1, round(share * len(chosen)))).values for share in shares]))
        return torch.cat(ends, 1)

    def _mixture_quantile(self, sd: Tensor, share: float) -> Tensor:
        """Newton's steps on the normal score of the mixture's CDF, which is nearly linear; or else bisection."""
        wanted = torch.special.ndtri(torch.tensor(share, dtype=torch.float64)).item()
        each: Tensor = self.outputs + sd * wanted
        low, high, guess = each.amin(0), each.amax(0), self._average(each)
        for step in range(_NEWTON_STEPS + _BISECTIONS):
            gaps = (guess - self.outputs) / sd
            score = torch.special.ndtri(self._average(torch.special.ndtr(gaps)))
            below = score < wanted
            low, high = guess.where(below, low), high.where(below, guess)
            if step >= _NEWTON_STEPS:
                guess = (low + high) / 2
                continue
            slope = self._average(gaps.square_().mul_(-0.5).exp_().div_(sd)) * (score.square() / 2).exp()
            newton: Tensor = guess + (wanted - score) / slope
            inside, near = (low <= newton) & (newton <= high), (score - wanted).abs() < _SCORE_TOLERANCE
            guess = newton.where(inside, guess.where(near, (low + high) / 2))
            if near.all():
                break
        return guess


def entropy_of(logs: Tensor) -> Tensor:
    return (logs.exp() * logs.nan_to_num().neg_()).sum(-1)  # a class that is masked by -inf adds nothing


def predict(
    model: Model,
    parts: Iterable[Tensor],
    shares: Tensor,
    chains: int | None,
    inputs: Sequence[Any],
    named_inputs: Mapping[str, Any],
) -> Prediction:
    """`parts` are the particles, as many at a time as may be in memory. Each takes its own pass over the inputs."""
    by_part, own = list[Tensor](), []
    with counted_progress("example", None, True, delay=QUIET_SECONDS) as show:
        for particles in parts:
            (weights, its_own), outputs, targets, done = model.split(particles), list[Tensor](), [], 0
            for batch, names, given in inputs_to_predict(inputs, named_inputs, model.positional_inputs, particles):
                targets.append(given)
                for part in _outputs_on(network := model.network.called_with(names), weights, batch, done, len(shares)):
                    if model.untried and not (done or by_part):
                        replace(model, network=network).check_logits((*batch, part), part[0])
                    outputs.append(part)
                    show(done := done + part.shape[1], f"draw {len(by_part) + 1}" if by_part else "predicting")
            if not outputs:
                raise InputError("the data set is empty: the DataLoader gives no batch")
            by_part.append(_joined(outputs))
            own.append(its_own.clone())  # a view would keep the whole particle in memory
    known = [part[None] for part in targets if part is not None]
    # No padding can stand for a missing quantity.
    usable = len(known) == len(targets) and (
        len({part.shape[2:] for part in known}) == 1 or not known[0].is_floating_point()
    )
    observed = _joined(known, IGNORED_LABEL)[0] if usable else None
    every_draw = torch.cat(by_part) if by_part[1:] else by_part[0]
    return Prediction(every_draw, shares, model.likelihood, torch.cat(own), chains, observed)


def _outputs_on(network: Network, weights: Tensor, batch: Batch, earlier: int, draws: int) -> Iterator[Tensor]:
    """`[S, B, ...]` in parts along B. The whole prediction has so many `draws`, and `earlier` examples so far."""
    try:
        for tail, inputs in tails_on(network, batch):
            one = tail.outputs(weights[:1], [part[:1] for part in inputs])
            size = draws * (earlier + len(batch[0])) * one.numel()
            check_size("the prediction", size, "predict on fewer inputs at a time")
            outputs = one.new_empty(len(weights), len(inputs[0]), *one.shape[2:])
            for members, rows, part in pieces(len(weights), inputs):
                outputs[members, rows] = tail.outputs(weights[members], part)
            yield outputs
    except (RuntimeError, IndexError, TypeError, KeyError) as error:
        given = ", ".join(str(list(part.shape)) for part in batch)
        raise InputError(f"the module fails on inputs {given}, one row an example: {error}") from error


def _joined(parts: Sequence[Tensor], filler: int | None = None) -> Tensor:
    """Parts `[S, B, ...]` along B. Shorter ones end in `filler`, or repeat their last place, which is always valid."""
    if len(parts) == 1:
        return parts[0]
    padded = list(parts)
    for axis in range(2, parts[0].ndim):
        places = torch.arange(max(part.shape[axis] for part in parts), device=parts[0].device)
        for index, part in enumerate(padded):
            if (length := part.shape[axis]) < len(places):
                padded[index] = part.index_select(axis, places.clamp(max=length - 1))
                if filler is not None:
                    padded[index] = padded[index].long().index_fill_(axis, places[length:], filler)
    return torch.cat(padded, 1)


def weighted_quantiles(values: Tensor, weights: Tensor, shares: tuple[float, ...]) -> Tensor:
    """`[len(shares), ...]` from `values` `[S, ...]`."""
    ordered, order = values.movedim(0, -1).sort()
    points = torch.tensor(shares, dtype=torch.float64, device=values.device).expand(*order.shape[:-1], -1)
    return ordered.gather(-1, ancestors_at(weights[order].contiguous(), points.contiguous())).movedim(-1, 0)


def by_chain(values: Tensor, chains: int | None) -> Tensor:
    if chains is None:
        raise InputError("SMC's particles form no chains: read weight_ess, and compare runs with different seeds")
    return values.reshape(chains, -1, *values.shape[1:])
