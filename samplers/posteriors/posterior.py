"""What a sampler returns: weighted draws, their diagnostics, and predictions from them."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...support.errors import InputError
from ...support.files import unused_path
from ..named import Constraints, NamedParameters
from ..networks.likelihood_forms import LikelihoodFunction
from ..networks.model import Model
from ..networks.module import HasNetwork
from ..networks.module_target import ModuleTarget
from ..networks.network import Shapes, split_by_name
from ..networks.prediction import Prediction, by_chain, predict
from ..networks.stored_model import StoredModel
from ..schedules import Schedule
from ..target import Target
from ..weights import systematic_ancestors
from .diagnostics import effective_sample_size, r_hat
from .draw_files import DrawFiles
from .mcmc.chain_state import ChainCode, ChainState, Stretch
from .mcmc.convergence import mixing_of, warn_of_doubts
from .posterior_file import read_posterior, write_posterior
from .reading import arviz_data, summary_table, trace_figure
from .start_checks import check_count, check_size

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """S draws of P parameters, as `particles` `[S, P]` with `weights` `[S]` that sum to 1. `sample` and `smc` make it.

    `posterior[name]` gives one parameter's draws. In `particles`, named parameters are flattened in their order, on the
    constrained scale.

    From `sample`, the draws run chain by chain, and `statistics` holds the kernel's, each `[chains, draws]`.
    From SMC, `chains` is None, `log_evidence` is set, and `statistics` has a value for each stage of tempering.
    From a `Collector` with a folder, the draws stay on disk: `predict` and `modules` read them one at a time, and all
    that needs `particles` reads them all.
    """

    _draws: Tensor | DrawFiles
    weights: Tensor
    chains: int | None = None
    log_evidence: float | None = None
    statistics: dict[str, Tensor] = field(default_factory=dict)
    _model: Model | StoredModel | None = None
    _shapes: Shapes | None = None
    _state: ChainState | None = None
    _code: ChainCode | None = None
    _target: ModuleTarget | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Users pickle posteriors, and their densities or data loaders may not allow it."""
        return vars(self) | {"_code": None, "_target": None}

    def __repr__(self) -> str:
        source = f"{self.chains} chains" if self.chains else f"SMC, log evidence {self.log_evidence:.3f}"
        source += "" if self.log_evidence_error is None else f" ± {self.log_evidence_error:.3f}"
        return "Posterior({} draws of {} parameters, from {})".format(*self._draws.shape, source)

    @property
    def particles(self) -> Tensor:
        """`[S, P]`: the draws."""
        return self._draws if isinstance(self._draws, Tensor) else self._draws[:]

    @property
    def mean(self) -> Tensor:
        """`[P]`: each parameter's posterior mean."""
        return self.weights @ self.particles

    @property
    def std(self) -> Tensor:
        """`[P]`: each parameter's posterior standard deviation."""
        return (self.weights @ (self.particles - self.mean).square()).sqrt()

    @property
    def weight_ess(self) -> float:
        """The weights' effective sample size, 1 / Σ w². It does not notice draws that resemble each other."""
        return float(1 / self.weights.double().square().sum())

    @property
    def log_evidence_error(self) -> float | None:
        """The standard error of SMC's `log_evidence`, from the particles' genealogy."""
        errors = self.statistics.get("log_evidence_error")
        return None if errors is None else float(errors[-1])

    @property
    def acceptance(self) -> float | None:
        """The mean chance that a proposal was accepted, or None if the kernel accepts all."""
        return self._mean_of("acceptance_rate")

    @property
    def kinetic_temperature(self) -> float | None:
        """The mean of mᵀ M⁻¹ m / P for momentum m and mass M, if there is one. It should equal the temperature."""
        return self._mean_of("kinetic_temperature")

    @property
    def divergences(self) -> int:
        """How many trajectories diverged or met an error of the model, in SMC or after the chains' warm-up."""
        return int(self.statistics["divergences"].sum()) if "divergences" in self.statistics else 0

    def ess(self) -> Tensor:
        """`[P]`: the chains' bulk effective sample size."""
        return effective_sample_size(by_chain(self.particles, self.chains))

    def r_hat(self) -> Tensor:
        """`[P]`: rank-normalised split R-hat. For a network, read that of the predictions."""
        return r_hat(by_chain(self.particles, self.chains))

    def __getitem__(self, name: str) -> Tensor:
        """A parameter's draws `[S, ...]`, of equal weight: SMC's are resampled if they must be.

        Without names or a network, the one name is "theta". Learned noise is "noise_sd".
        """
        return self._named(self._equal_draws(), [name])[name]

    def keys(self) -> list[str]:
        """The parameters' names."""
        return list(self._named(self._draws[:1]))

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Each parameter by name, as NumPy's `(chain, draw, ...)`. SMC's are resampled into one unweighted chain."""
        parts = self._named(self._equal_draws())
        return {name: by_chain(part, self.chains or 1).cpu().clone().numpy() for name, part in parts.items()}

    def summary(self, *names: str) -> "DataFrame":
        """A pandas table of these parameters, or of all: mean, sd, quantiles and, for chains, the diagnostics."""
        return summary_table(self._named(self.particles, names), self.weights, self.chains)

    def plot_trace(self, *names: str) -> "Figure":
        """Each chain's draws and their histogram, for up to 12 numbers among these parameters or all."""
        divergences = self.statistics.get("divergences") if self.chains else None
        return trace_figure(self._named(self._equal_draws(), names), self.chains or 1, divergences)

    @torch.no_grad()
    def to_arviz(self, log_likelihood: Callable[..., Tensor] | ModuleTarget | None = None) -> Any:
        """An `InferenceData` under ArviZ 0.x or a `DataTree` under 1.x, with the chains' statistics.

        It also has each example's log likelihood, for `loo`, if a `ModuleTarget` was sampled. Otherwise, or after
        `load`, give that target, or a function from draws, in the form that your density takes, to `[S, examples]`.
        """
        draws, source, pointwise = self._equal_draws(), log_likelihood or self._target, None
        if isinstance(source, ModuleTarget):
            source.data_factor.model.check_particles(draws)
            pointwise = source.data_factor.pointwise(draws)
        elif source:
            pointwise = source(self._named(draws) if self._shapes else draws)
            if pointwise.ndim < 2 or len(pointwise) != len(draws):
                raise InputError(f"log_likelihood must give [{len(draws)}, examples], not {list(pointwise.shape)}")
        evidence = {"log_evidence": self.log_evidence, "log_evidence_error": self.log_evidence_error}
        return arviz_data(
            self.arrays(),
            self.statistics if self.chains else {},
            None if pointwise is None else by_chain(pointwise, self.chains or 1),
            {name: value for name, value in evidence.items() if value is not None},
        )

    def extend(
        self,
        draws: int,
        target: Target | Callable[..., Tensor] | None = None,
        *,
        constraints: Constraints | None = None,
        schedule: Schedule | None = None,
        progress: bool = True,
        compile: bool | None = None,
    ) -> "Posterior":
        """A posterior with `draws` more in each chain, which go on with the tuning and thinning that they had.

        A file holds no code, so after `load`, give `target`, and any `constraints`, `schedule` and `compile`, as to
        `sample`. The draws are exactly those of a longer run, except under NUTS or minibatches, or after a run too
        short to be compiled, where they are other draws of the same chains.
        """
        if self._state is None or self.chains is None:
            raise InputError("only chains from sample go on, and not from a file of format 1; for SMC, use OnlineSMC")
        check_count("draws", draws, 1)
        size = self.particles.numel() + self.chains * draws * self.particles.shape[1]
        check_size("the draws", size, "sample afresh, with a higher thin")
        code = self._code
        if target is not None:
            known = code and code.parameters and code.parameters.given
            parameters = NamedParameters.of(self._shapes, constraints or known or None) if self._shapes else None
            options = self._state.options | {"schedule": schedule or (code and code.schedule)}
            code = ChainCode.of(target, parameters, options, not code or code.compile)
        if code is None:
            raise InputError("a loaded posterior holds no code: give extend the target or log density")
        code = code if compile is None else replace(code, compile=compile)
        state = replace(self._state, positions=self._state.positions.to(self.particles))
        later, state = state.run(code, draws, 0, progress)
        stretch = Stretch(by_chain(self.particles, self.chains), self.statistics).followed_by(later)
        warn_of_doubts(stretch, state, mixing_of(stretch, state, code.target))
        return of_chains(stretch, state, code)

    @torch.no_grad()
    def predict(self, *inputs: Any, **named_inputs: Any) -> Prediction:
        """The posterior predictive distribution for a batch of the module's inputs.

        They may also be a dict, a `Dataset` or a `DataLoader`, which is read without shuffling. Batches of different
        lengths are padded to the longest, by repeating their last place.

        It offers `mean`, `interval()`, `draws()`, `log_density()`, `ess()` and `r_hat()`.
        """
        model = self._model
        if not isinstance(model, Model):
            cure = "pass the module to Posterior.load" if model else "sample a ModuleTarget, or use particles directly"
            raise InputError(f"this posterior has no network to predict with: {cure}")
        draws = self._draws
        parts = [draws] if isinstance(draws, Tensor) else (draws[row : row + 1] for row in range(len(self.weights)))
        return predict(model, parts, self.weights, self.chains, inputs, named_inputs)

    def modules(self) -> Iterator[nn.Module]:
        """For draws on disk: one copy of the module, with each draw's weights in turn."""
        if isinstance(self._draws, Tensor):
            raise InputError("these draws are in memory: use predict, or read them by name")
        return self._draws.modules()

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False, keep_frozen: bool | None = None) -> None:
        """Write one safetensors file, atomically. It holds all but code, such as the module's or a density's.

        Without `keep_frozen`, most of a module's frozen weights are left out, and `load` needs a module that has them.
        By default they are kept up to 16 MiB, and left out with a warning beyond that. The file then has
        4 MiB of the buffers and the last layers, and digests of the rest.
        """
        names = "particles", "weights", "chains", "log_evidence", "statistics", "_shapes", "_state"
        file, model = unused_path(path, overwrite), self._model
        stored = StoredModel.of(model, keep_frozen=keep_frozen) if isinstance(model, Model) else model
        write_posterior(file, {name: getattr(self, name) for name in names}, stored)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        module: nn.Module | HasNetwork | None = None,
        *,
        likelihood: LikelihoodFunction | None = None,
    ) -> Self:
        """Read what `save` wrote. To predict, give a `module` of the same architecture.

        Its weights matter only if the file left frozen ones out. The draws go to its device. `likelihood` is needed
        only if yours was a function.
        """
        fields, stored = read_posterior(Path(path).expanduser())
        particles = fields.pop("particles")
        if module is None:
            return cls(particles, **fields, _model=stored)
        if stored is None:
            raise InputError(f"{path} holds the posterior of no network: load it without a module")
        model = stored.joined_with(module, likelihood)
        fields["weights"] = fields["weights"].to(model.network.weights)
        return cls(particles.to(model.network.weights), **fields, _model=model)

    def _equal_draws(self) -> Tensor:
        if (self.weights == self.weights[0]).all():
            return self.particles
        return self.particles[systematic_ancestors(self.weights, self.weights.new_tensor(0.5))]

    def _named(self, draws: Tensor, names: Sequence[str] = ()) -> dict[str, Tensor]:
        shapes = self._shapes or {"theta": (draws.shape[1],)}
        parts = self._model.named(draws) if self._model else split_by_name(draws, shapes)
        for name in names:
            if name not in parts:
                raise KeyError(f"no parameter is called {name!r}: there are {', '.join(parts)}")
        return {name: parts[name] for name in names or parts}

    def _mean_of(self, name: str) -> float | None:
        return float(self.statistics[name].mean()) if name in self.statistics else None


def of_module(draws: Tensor | DrawFiles, model: Model, chains: int = 1) -> Posterior:
    """Of equally weighted draws that a training loop has kept."""
    count = draws.shape[0]
    return Posterior(draws, model.network.weights.new_full((count,), 1 / count), chains, _model=model)


def of_chains(stretch: Stretch, state: ChainState, code: ChainCode) -> Posterior:
    draws, target = stretch.draws.flatten(0, 1), code.target if isinstance(code.target, ModuleTarget) else None
    return Posterior(
        draws,
        draws.new_full((len(draws),), 1 / len(draws)),
        len(stretch.draws),
        statistics=stretch.statistics,
        _model=target.data_factor.model if target else None,
        _shapes=code.parameters.shapes if code.parameters else None,
        _state=state,
        _code=code,
        _target=target,
    )
