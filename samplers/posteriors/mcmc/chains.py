"""Start Markov chains, and run them until their draws make a posterior."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor

from ....support.errors import InputError
from ...named import Constraints, NamedParameters, as_values
from ...networks.module_target import ModuleTarget
from ...target import Target
from ..diagnostics import LEAST_ESS
from ..posterior import Posterior, of_chains
from ..start_checks import check_count, check_size, own_copy
from .chain_state import ChainCode, ChainState
from .convergence import mixing_of, warn_of_doubts
from .methods import check_method

_DEFAULT_CHAINS = 4
_MOST_THINNING = 4


def sample(
    target: Target | Callable[..., Tensor],
    start: Tensor | Mapping[str, Any] | Sequence[Mapping[str, Any]] | Literal["weights", "prior"] = "weights",
    *,
    constraints: Constraints | None = None,
    method: str | None = None,
    chains: int | None = None,
    draws: int = 500,
    burn_in: int = 500,
    thin: int | None = None,
    seed: int = 0,
    progress: bool = True,
    compile: bool = True,
    **kernel_options: Any,
) -> Posterior:
    """Draw from a posterior by MCMC, with all chains in one population.

    It warns of divergences, of an R-hat above 1.01, and of a bulk or tail ESS below 400.

    Args:
        target: a `ModuleTarget`, any other `Target`, or a log density. That maps `[K, P]` to `[K]`, or if `start` has
            names, a dict of tensors `[K, ...]` to `[K]`.
        start: `[chains, P]`, or `[P]` for all chains; a dict of named values for all chains, or a list with one for
            each. A `ModuleTarget` can also start from its module's "weights", or from draws of the "prior". Of
            chains that share a start, the first keeps it and the others are spread around it, if there is a burn-in.
        constraints: for some of the names, a constraint of `torch.distributions.constraints`, "ordered", or a
            `Transform` from the real numbers. The start, the density and the draws are all on the constrained scale.
        method: "nuts" (`NUTS`), "hmc" (`HMC`), "mala" (`MALA`), "sgld" (`SGLDKernel`), "psgld" (`PSGLDKernel`),
            "sghmc" (`SymplecticEuler`) or "mclmc" (microcanonical Langevin, for networks). The last four take
            minibatches and are approximate, and all of them but "mclmc" need a `step_size`. The default is NUTS,
            but HMC for a module that is not linear in its sampled weights, or if you give a `trajectory_length`.
        chains: by default as many as `start` has, or else 4.
        draws: how many each chain keeps.
        burn_in: the steps before that, in which the kernel also tunes itself.
        thin: the steps from one kept draw to the next. By default 1, but NUTS and the default method go on to 2
            or 4 if that is likely to bring R-hat and ESS within their limits.
        seed: fixes the start, the minibatches and the noise.
        progress: show progress on standard error, once the run has lasted a few seconds.
        compile: on a CPU, a run of 100 steps or more replays a trace of the density or the module, and does not call
            it again. Turn that off to step through the model, or if it has side effects that you count on.
        **kernel_options: for the method's kernel, such as `step_size`, `temperature` and `schedule`.
    """
    may_go_on = thin is None and method in (None, "nuts")
    method = method or _default_method(target, kernel_options)
    check_method(method, kernel_options)
    for name, value, least in ("draws", draws, 1), ("burn_in", burn_in, 0), ("thin", 1 if thin is None else thin, 1):
        check_count(name, value, least)
    points, parameters = _without_names(start, constraints)
    code = ChainCode.of(target, parameters, kernel_options, compile)
    kernel_options.pop("schedule", None)
    points = _starting_points(code.target, points, chains, draws, seed)
    state = ChainState(method, kernel_options, code.schedule is not None, seed, thin or 1, points)
    stretch, state = state.run(code, draws, burn_in, progress, spread=True)
    mixing = mixing_of(stretch, state, code.target)
    # Thinning cannot raise the ESS above the number of draws.
    may_go_on &= len(points) * draws >= 2 * LEAST_ESS
    while may_go_on and mixing and not mixing.is_good and state.thin < _MOST_THINNING * min(mixing.ess / LEAST_ESS, 1):
        later, state = state.run(code, draws, 0, progress)
        stretch, state = stretch.followed_by(later).halved(), replace(state, thin=2 * state.thin)
        mixing = mixing_of(stretch, state, code.target)
    warn_of_doubts(stretch, state, mixing)
    return of_chains(stretch, state, code)


def _default_method(target: object, options: dict[str, Any]) -> str:
    """In a deep network's posterior, NUTS spends several times HMC's gradients on little more ESS."""
    deep = isinstance(target, ModuleTarget) and "dense_mass" not in options and not target.data_factor.is_linear()
    return "hmc" if deep or "trajectory_length" in options else "nuts"


def _without_names(start: Any, constraints: Constraints | None) -> tuple[Any, NamedParameters | None]:
    each = [start] if isinstance(start, Mapping) else start
    if not (isinstance(each, list | tuple) and each and all(isinstance(one, Mapping) for one in each)):
        if constraints:
            raise InputError("constraints go by name: give start as a dict of values")
        return start, None
    starts = [as_values(one) for one in each]
    shapes = [{name: tuple(value.shape) for name, value in one.items()} for one in starts]
    if any(other != shapes[0] for other in shapes):
        raise InputError("every chain's start must have the same names and shapes")
    parameters = NamedParameters.of(shapes[0], constraints)
    points = parameters.free({name: torch.stack([one[name] for one in starts]) for name in shapes[0]})
    return points[0] if isinstance(start, Mapping) else points, parameters


def _starting_points(target: Target, start: Tensor | str, chains: int | None, draws: int, seed: int) -> Tensor:
    def checked_count(default: int, size: int) -> int:
        count = default if chains is None else chains
        check_count("chains", count, 1)
        check_size("the draws", count * draws * size, "keep fewer draws, and raise thin")
        return count

    if isinstance(start, str):
        if not isinstance(target, ModuleTarget) or start not in ("weights", "prior"):
            raise InputError('start must be a tensor [chains, P], or for a ModuleTarget "weights" or "prior"')
        count = checked_count(_DEFAULT_CHAINS, target.size)
        return target.prior_draws(count, seed=seed) if start == "prior" else target.module_weights(count)
    points = torch.as_tensor(start)
    if points.ndim == 1:
        return own_copy(points.expand(checked_count(_DEFAULT_CHAINS, len(points)), -1))
    if points.ndim != 2 or checked_count(len(points), points.shape[1]) != len(points):
        raise InputError(f"start must have shape [P] or [{chains or 'chains'}, P], not {list(points.shape)}")
    return own_copy(points)
