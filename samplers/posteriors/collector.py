"""From an optimiser's training loop to a `Posterior`."""

import copy
import math
import os
from bisect import bisect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...support.errors import ConvergenceWarning, DivergenceError, FolderError, InputError, warn
from ..networks.data.examples import as_batch
from ..networks.data.probes import PROBE_PARTICLES, probe_outputs
from ..networks.likelihood_forms import LikelihoodFunction
from ..networks.likelihoods import Likelihood
from ..networks.model import Model
from ..networks.module import TRIAL_ERRORS
from ..networks.prediction import by_chain
from .diagnostics import MIN_DRAWS
from .draw_files import DrawFiles, draw_path, draw_paths, read_draw, write_draw
from .mcmc.convergence import WATCHED_OUTPUTS, WATCHED_PARAMETERS, Agreement, agreement_of
from .posterior import Posterior, of_module
from .seen_inputs import SeenInputs
from .start_checks import check_count, check_size

Draw = dict[str, Tensor]


class Collector:
    """Keeps draws of a module that `SGLD`, `PSGLD` or `SGHMC` is moving. Call `step` after each of the optimiser's.

    A draw holds the parameters that require a gradient, and the buffers that change, such as BatchNorm's statistics.
    Draws stay on the CPU until `posterior` is called. One collector follows one chain.

    Args:
        module: the network in training.
        likelihood: as for `ModuleTarget`. It should be the one whose negative logarithm is the loss. To learn
            the noise, make it an output, since `learn=True` is refused.
        draws: how many to keep, or the `range` of steps after which to keep them. Later steps are ignored.
        burn_in: steps to leave out at the start.
        thin: steps for each draw, so that the first is taken at step `burn_in + thin`.
        store: for draws too large for memory, a folder of this chain's own, which gets a file for each. Or a
            function that gets each one's index and saves the module itself.
        steps_done: for a chain that goes on, and whose earlier draws are in its `store`. Only such a chain may
            write over the draws in a folder, as it takes its later steps again.
    """

    def __init__(
        self,
        module: nn.Module,
        likelihood: Likelihood | LikelihoodFunction,
        *,
        draws: int | range,
        burn_in: int = 0,
        thin: int = 1,
        store: str | os.PathLike[str] | Callable[[int], object] | None = None,
        steps_done: int | None = None,
    ) -> None:
        self._plan = _planned_steps(draws, burn_in, thin)
        self._goes_on, steps_done = steps_done is not None, steps_done or 0
        check_count("steps_done", steps_done, 0)
        if steps_done and store is None:
            raise InputError("steps_done goes with a store: to go on from draws in memory, call load_state_dict")
        if not isinstance(module, nn.Module):
            raise InputError(f"give Collector the nn.Module that is being trained, not a {type(module).__name__}")
        self._module, self._likelihood = module, likelihood
        self._store = store if store is None or callable(store) else Path(store).expanduser()
        self._names = list(self._trained())
        self._masks = {name for name, value in self._buffers().items() if not value.isfinite().all()}
        self._steps, self._taken = steps_done, bisect(self._plan, steps_done)
        self._draws: list[Draw] = []
        if not callable(store):
            model = self._model(self._names)  # so that a module that could not predict is refused before it is trained
            if store is None:
                check_size("the draws", len(self._plan) * model.size, "keep fewer draws, freeze layers, or pass store")
            if model.likelihood.num_parameters:
                raise InputError("an optimiser moves only the module: give a likelihood with nothing to learn")
            self._seen = SeenInputs(module)

    def __len__(self) -> int:
        """The number of draws so far."""
        return self._taken

    @property
    def due(self) -> bool:
        """Whether the next call of `step` takes a draw."""
        since_first = self._steps + 1 - self._plan.start
        return since_first >= 0 and since_first % self._plan.step == 0 and self._taken < len(self._plan)

    def step(self) -> None:
        """Count a step, and take a draw if one is due. Raises `DivergenceError` rather than keep NaN or infinity."""
        if self.due:
            self._take()
        self._steps += 1

    def posterior(self, *others: "Collector") -> Posterior:
        """The draws so far, which predict in eval mode. Other chains' collectors join, all cut to the shortest.

        It warns as `sample` does of R-hat and ESS, among predictions for the first batch that the module saw. If it
        saw none, as inside `torch.compile`, it judges the weights, which a network's symmetries keep apart.
        """
        chains = [chain._kept() for chain in (self, *others)]  # noqa: SLF001
        if not (length := min(map(len, chains))):
            cure = "read what store saved" if callable(self._store) else "call step() at least burn_in + thin times"
            raise InputError(f"a collector holds no draws: {cure}")
        draws = [draw for chain in chains for draw in chain[:length]]
        paths = [draw for draw in draws if isinstance(draw, Path)]
        if 0 < len(paths) < len(draws):
            raise InputError("only some chains' draws are on disk: give every collector a folder, or none")
        last = [self._read(chain[length - 1]) for chain in chains]
        self._check_fits(last)
        if not all(_same(self._frozen(), other._frozen()) for other in others):  # noqa: SLF001
            raise InputError("the chains' frozen parameters differ: start each from the same ones, or train them")
        if any(_same(*pair) for pair in combinations(last, 2)):
            raise InputError("two chains are the same, which would flatter R-hat: give each optimiser another seed")
        seen = [chain._seen for chain in (self, *others)]  # noqa: SLF001
        for each in seen:
            each.close()
        now = self._buffers()
        moving = {name for draw in map(self._read, draws) for name in now if not _equal(now[name], draw[name])}
        model = self._model([*self._names, *moving])
        particles: Tensor | DrawFiles
        if paths:
            particles = DrawFiles(paths, copy.deepcopy(self._module).eval(), model)
        else:
            check_size("the draws", len(draws) * model.size, "join fewer chains")
            particles = model.network.weights.new_empty(len(draws), model.size)
            for particle, draw in zip(particles, map(self._read, draws), strict=True):
                particle.copy_(torch.cat([draw[name].flatten() for name in model.network.shapes]))
        if length >= MIN_DRAWS and not (mixing := _mixing(particles, model, len(chains), seen)).is_good:
            warn(ConvergenceWarning, mixing.complaint(["keep more draws", "raise thin and burn_in", "raise lr"]))
        return of_module(particles, model, len(chains))

    def state_dict(self) -> dict[str, Any]:
        """The counts and the draws, to save beside the module's and the optimiser's state."""
        return {"steps": self._steps, "taken": self._taken, "draws": list(self._draws)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a `state_dict`, with this collector's own `draws`, `burn_in` and `thin`."""
        self._check_fits(state["draws"])
        self._steps, self._taken, self._goes_on = state["steps"], state["taken"], True
        self._draws = [{name: value.cpu() for name, value in draw.items()} for draw in state["draws"]]

    def _take(self) -> None:
        if thawed := self._trained().keys() - self._names:
            raise InputError(f"{min(thawed)} was frozen when the collector was made: make it after unfreezing")
        draw = {name: self._module.get_parameter(name).detach() for name in self._names}
        draw |= (buffers := self._buffers())
        if not all(value.isfinite().all() for name, value in draw.items() if name not in self._masks):
            raise DivergenceError("the module's weights or statistics are no longer finite: lower the optimiser's lr")
        if isinstance(self._store, Path):
            if (path := draw_path(self._store, self._taken)).exists() and not self._goes_on:
                raise FolderError(f"{path} is another chain's draw: choose another store, or give steps_done to go on")
            write_draw(path, self._module)
        elif self._store:
            self._store(self._taken)
        else:
            last = self._draws[-1] if self._draws else {}  # with which a constant buffer shares its memory
            same = {name: last[name] for name in buffers if last and _equal(last[name], buffers[name])}
            self._draws.append(same | {name: draw[name].to("cpu", copy=True) for name in draw if name not in same})
        self._taken += 1

    def _kept(self) -> Sequence[Draw | Path]:
        return draw_paths(self._store, self._taken) if isinstance(self._store, Path) else self._draws

    def _read(self, draw: Draw | Path) -> Draw:
        if not isinstance(draw, Path):
            return draw
        wanted = {*self._names, *self._buffers()}
        return {name: value for name, value in read_draw(draw).items() if name in wanted}

    def _model(self, names: list[str]) -> Model:
        modes = {layer: layer.training for layer in self._module.modules()}
        try:
            return replace(Model.of(self._module.eval(), self._likelihood, names, buffers=True), untried=True)
        finally:
            for layer, training in modes.items():
                layer.training = training

    def _check_fits(self, draws: list[Draw]) -> None:
        here = {name: self._module.get_parameter(name) for name in self._names} | self._buffers()
        if any(_shapes(draw) != _shapes(here) for draw in draws):
            raise InputError("those draws are of another network: give the same architecture, frozen in the same way")

    def _trained(self) -> Draw:
        return {name: value for name, value in self._module.named_parameters() if value.requires_grad}

    def _frozen(self) -> Draw:
        return {name: value for name, value in self._module.named_parameters() if name not in self._names}

    def _buffers(self) -> Draw:
        saved = self._module.state_dict()  # the rest are caches
        buffers = self._module.named_buffers()
        return {name: value.detach() for name, value in buffers if name in saved and value.is_floating_point()}


def _mixing(draws: Tensor | DrawFiles, model: Model, chains: int, seen: list[SeenInputs]) -> Agreement:
    """By the predictions, or by the parameters if the module has seen no inputs that `predict` would take."""
    step = PROBE_PARTICLES if isinstance(draws, Tensor) else 1
    groups, values = [slice(row, row + step) for row in range(0, draws.shape[0], step)], None
    if first := next((each for each in seen if each.inputs), None):
        with suppress(*TRIAL_ERRORS):
            inputs = as_batch(first.inputs, model.network.weights)
            called = replace(model, network=model.network.called_with(first.names))
            values = probe_outputs(called, [inputs], (draws[rows] for rows in groups), WATCHED_OUTPUTS)
    subject = "parameters" if values is None else "predictions"
    if values is None:
        values = torch.cat([draws[rows][:, :: math.ceil(model.size / WATCHED_PARAMETERS)].clone() for rows in groups])
    return agreement_of(by_chain(values, chains), subject) or Agreement(subject, math.inf, 0.0)


def _planned_steps(draws: int | range, burn_in: int, thin: int) -> range:
    if isinstance(draws, range):
        if not draws or min(draws.start, draws.step) < 1 or (burn_in, thin) != (0, 1):
            raise InputError(f"draws={draws} must rise from step 1 or later, and stands in for burn_in and thin")
        return draws
    for name, value, least in ("draws", draws, 1), ("burn_in", burn_in, 0), ("thin", thin, 1):
        check_count(name, value, least)
    return range(burn_in + thin, burn_in + thin * draws + 1, thin)


def _equal(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first, second.to(first))


def _same(first: Draw, second: Draw) -> bool:
    return first.keys() == second.keys() and all(_equal(value, second[name]) for name, value in first.items())


def _shapes(draw: Draw) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in draw.items()}
