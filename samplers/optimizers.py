"""The Langevin samplers as `torch.optim.Optimizer`s, for a training loop whose loss is the batch's mean NLL."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from ..support.errors import DivergenceError, InputError
from .backend import choose_backend
from .kernels.langevin import Noise
from .kernels.noise import NormalStream
from .kernels.sghmc import sghmc_step
from .kernels.sgld import Preconditioner, gentle_damping, sgld_step
from .posteriors.start_checks import check_precision

Group = dict[str, Any]

# Reading a GPU makes the host wait. NaN never goes away, so a look now and then finds it.
_STEPS_BETWEEN_FULL_CHECKS = 20
# pSGLD's V forgets as this power of the time. A higher one leaves more bias, and a lower one more of a steep start.
_FORGETTING = 3
# torch lets a group hold any key, so a setting of another optimiser would be ignored.
_SETTINGS = {"alpha", "amsgrad", "betas", "centered", "dampening", "eps", "maximize", "momentum", "nesterov"}
_SETTINGS |= {"decoupled_weight_decay", "decay", "damping", "gentle_start"}

_RULES: dict[str, tuple[str, Callable[[float], bool]]] = {
    "lr": ("a finite number of at least 0", lambda value: 0 <= value < math.inf),
    "num_data": ("the number of training examples", lambda value: 1 <= value < math.inf),
    "prior_variance": ("positive (math.inf for a flat prior)", lambda value: value > 0),
    "temperature": ("a finite number of at least 0", lambda value: 0 <= value < math.inf),
    "weight_decay": ("a finite number of at least 0", lambda value: 0 <= value < math.inf),
    "decay": ("from 0 to 1", lambda value: 0 <= value <= 1),
    "damping": ("positive", lambda value: value > 0),
    "momentum": ("at least 0 and below 1", lambda value: 0 <= value < 1),
    "seed": ("a whole number of at least 0", lambda value: value >= 0 and value == int(value)),
}


@dataclass(frozen=True)
class _Flat:
    """Shows a parameter, and tensors of its shape, as `[1, P]` in the order of the parameter's memory."""

    parameter: Tensor

    def __call__(self, tensor: Tensor) -> Tensor:
        in_order = tensor.detach() if self.parameter.is_contiguous() else self.in_order(tensor)
        return in_order.contiguous().view(1, -1)

    def in_order(self, tensor: Tensor) -> Tensor:
        return tensor.detach().permute(sorted(range(tensor.ndim), key=self.parameter.stride, reverse=True))


class _LangevinOptimizer(Optimizer, ABC):
    """A step's noise is a function of the seed, the parameter's place and its step count, which `state_dict` holds."""

    _own_settings: tuple[str, ...] = ()

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        # `OneCycleLR` and `CyclicLR` refuse an optimiser without a momentum to cycle. Only SGHMC reads it.
        super().__init__(params, {"momentum": 0.0} | defaults)
        self._sources: dict[tuple[int, int, int], Noise] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # that of an earlier version lacks the newer settings
            group |= self.defaults | group
        self._sources = {}

    def add_param_group(self, param_group: Group) -> None:
        for name, value in (self.defaults | param_group).items():
            if name in _SETTINGS and name not in self._own_settings and value:
                raise InputError(f"{type(self).__name__} has no setting {name}: take it out of the parameter group")
            if name in _RULES and not (name == "seed" and value is None) and not _RULES[name][1](value):
                raise InputError(f"{name} must be {_RULES[name][0]}, not {value!r}")
        super().add_param_group(param_group)
        for parameter in param_group["params"]:
            check_precision(parameter)
        if param_group["seed"] is None:
            param_group["start"] = _checksum(param_group["params"])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Move every parameter that is not frozen. Returns the closure's loss, if there is a closure.

        Raises `DivergenceError` once a parameter is not finite: at once on a CPU, and within 20 steps elsewhere.
        """
        with torch.enable_grad():
            loss = None if closure is None else closure()
        self._choose_seeds()
        for group_index, group in enumerate(self.param_groups):
            for index, parameter in enumerate(group["params"]):
                if (parameter.grad is None and not parameter.requires_grad) or not parameter.numel():
                    continue
                # A parameter that this batch does not reach still has its prior and its noise.
                gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.to_dense()
                state, flat = self.state[parameter], _Flat(parameter)
                noise = self._noise((int(group["seed"]), group_index, index), parameter, state.get("step", 0))
                particles = flat(parameter)
                self._move(noise, particles, flat(gradient), group, state, flat)
                if particles.data_ptr() != parameter.data_ptr():  # a strided parameter has no flat view
                    flat.in_order(parameter).copy_(particles.view_as(flat.in_order(parameter)))
                torch.autograd.graph.increment_version(parameter)  # Numba writes behind autograd's back
                state["step"] = int(state.get("step", 0)) + 1
                self._check(particles, state, group)
        return loss

    def _choose_seeds(self) -> None:
        """Chains that shared their noise would merge, so anything that tells two apart goes into a default seed.

        One group's values may not: biases start at zero, and pretrained weights differ only in their first gradient.
        """
        if unseeded := [group for group in self.param_groups if group["seed"] is None]:
            parameters = [parameter for group in self.param_groups for parameter in group["params"]]
            gradients = [parameter.grad.to_dense() for parameter in parameters if parameter.grad is not None]
            chain = _checksum([*parameters, *gradients])
            for group in unseeded:
                group["seed"] = chain << 32 | group.pop("start", 0)

    def _check(self, particles: Tensor, state: Group, group: Group) -> None:
        watched = [particles] if particles.is_cpu else []
        if state["step"] % _STEPS_BETWEEN_FULL_CHECKS == 0:  # an infinite V would leave a weight finite, but stuck
            watched = [particles, *filter(torch.is_tensor, state.values())]
        # The sum is the quick test, but finite numbers can overflow it, as a mask of the lowest float does.
        if not all(math.isfinite(tensor.sum()) or tensor.isfinite().all() for tensor in watched):
            raise DivergenceError(
                f"{type(self).__name__} diverged by step {state['step']}, with lr={float(group['lr']):g}: go back to "
                "finite weights and lower lr. Also check that the loss is the batch's mean, that no data are NaN, and "
                "that any mask of -inf is in a buffer"
            )

    @abstractmethod
    def _move(
        self, noise: Noise, particles: Tensor, gradient: Tensor, group: Group, state: Group, flat: _Flat
    ) -> None: ...

    def _noise(self, place: tuple[int, int, int], parameter: Tensor, step: int) -> Noise:
        backend, noise = choose_backend("auto", parameter.device, parameter.dtype), self._sources.get(place)
        if noise is None or (noise.backend, noise.generator.device) != (backend, parameter.device):
            noise = Noise(backend, torch.Generator(parameter.device), NormalStream(place, 1))
            self._sources[place] = noise
        if backend == "numba":
            noise.stream.draws = int(step)
        else:
            noise.generator.manual_seed(int(np.random.SeedSequence([*place, int(step)]).generate_state(1, "u8")[0]))
        return noise


def _checksum(tensors: Iterable[Tensor]) -> int:
    checksum = 0
    for tensor in tensors:
        checksum = zlib.crc32(tensor.flatten().contiguous().numpy(force=True).data, checksum)
    return checksum


def _buffer(state: Group, name: str, flat: _Flat) -> Tensor:
    """The flat view of a state tensor, which is stored in its parameter's shape, as torch expects."""
    if name not in state or not flat.in_order(state[name]).is_contiguous():
        state[name] = torch.empty_like(flat.parameter.detach()).copy_(state.get(name, 0))
    return flat(state[name])


def _constant(value: float, like: Tensor) -> Tensor:
    return _full(float(value), like.dtype, like.device)


# A step needs the same few of these for every parameter, and making one takes as long as moving a small layer.
@lru_cache(16)
def _full(value: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.full((1,), value, dtype=dtype, device=device)


@lru_cache(4)
def _gentle_damping(damping: float, heat: float, reach: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    return gentle_damping(damping, _full(heat, dtype, device), _full(reach, dtype, device))


def _prior_precision(group: Group) -> float:
    return float(group["num_data"] * group.get("weight_decay", 0) or 1 / group["prior_variance"])


def _overdamped(
    noise: Noise, particles: Tensor, gradient: Tensor, group: Group, preconditioner: Preconditioner | None
) -> None:
    heat = group["temperature"] / group["num_data"]
    sgld_step(
        noise,
        particles,
        gradient,
        _constant(group["lr"], particles),
        _constant(heat, particles) if heat else None,
        preconditioner,
        gradient_scale=-1.0,
        shrinkage=_prior_precision(group) / group["num_data"],
    )


class SGLD(_LangevinOptimizer):
    """Stochastic gradient Langevin dynamics (Welling and Teh, 2011), as a torch optimiser. With ξ ~ N(0, I):

        g = ∇loss + θ / (N · prior_variance)
        θ ← θ - lr · g + √(2 lr T / N) ξ

    The loss must be the batch's mean negative log likelihood, so that -N g estimates the log posterior's gradient.
    The parameters then follow a chain that targets posterior^(1/T), with a bias of order `lr`.

    Every parameter that requires a gradient moves, also in a step whose batch does not reach it. One that holds -inf,
    as a mask does, turns NaN, so keep it in a buffer or freeze it. Other optimisers' settings, such as `betas`, are
    refused, but a momentum that a scheduler cycles is ignored.

    Args:
        params: what to sample, as for any torch optimiser. Each group may have its own settings. A group's
            `weight_decay`, unless it is 0, gives it the prior variance 1 / (N · weight_decay).
        lr: the step size.
        num_data: N, the number of training examples.
        prior_variance: of the zero-mean Gaussian prior on each parameter. `math.inf` gives a flat prior.
        temperature: T. At 1 it samples the posterior, and at 0 it optimises.
        seed: fixes the noise. By default the starting values and first gradients of all the parameters do,
            so give one if the noise must be the same on machines that round differently.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.1,
        *,
        num_data: int,
        prior_variance: float = 1.0,
        temperature: float = 1.0,
        seed: int | None = None,
    ) -> None:
        shared = {"num_data": num_data, "prior_variance": prior_variance, "temperature": temperature, "seed": seed}
        super().__init__(params, {"lr": lr} | shared)

    def _move(self, noise: Noise, particles: Tensor, gradient: Tensor, group: Group, state: Group, flat: _Flat) -> None:
        _overdamped(noise, particles, gradient, group, None)


class PSGLD(_LangevinOptimizer):
    """SGLD with RMSprop's preconditioner (Li et al., 2016), as a torch optimiser. V starts at the first g²:

        V ← α V + (1 - α) g²,    α = max(decay, 1 - 3 lr / Σ lr)
        G = 1 / (max(damping, T / (10 N Σ lr)) + √V)
        θ ← θ - lr · G g + √(2 lr G T / N) ξ

    The sums run over the steps so far. A G that follows θ biases the draws, however small `lr` is, so V's memory grows
    with the chain and G settles. The damping keeps a start at a zero gradient from throwing the weights far out.
    `gentle_start=False` leaves both sums out, which gives the published algorithm. At T = 0 it is RMSprop either way.

    The loss, g and the other arguments are as in `SGLD`.
    """

    _own_settings = "decay", "damping", "gentle_start"

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        *,
        num_data: int,
        prior_variance: float = 1.0,
        temperature: float = 1.0,
        decay: float = 0.99,
        damping: float = 1e-5,
        gentle_start: bool = True,
        seed: int | None = None,
    ) -> None:
        shared = {"num_data": num_data, "prior_variance": prior_variance, "temperature": temperature, "seed": seed}
        super().__init__(params, {"lr": lr, "decay": decay, "damping": damping, "gentle_start": gentle_start} | shared)

    def _move(self, noise: Noise, particles: Tensor, gradient: Tensor, group: Group, state: Group, flat: _Flat) -> None:
        decay = group["decay"] if "mean_square" in state else 0.0
        damping = _constant(group["damping"], particles)
        # A chain that an earlier version began has no reach, and goes on as it was.
        if group["gentle_start"] and ("reach" in state or "step" not in state):
            state["reach"] = state.get("reach", 0.0) + float(group["lr"])
            heat = group["temperature"] / group["num_data"]
            damping = _gentle_damping(group["damping"], heat, state["reach"], particles.dtype, particles.device)
            if group["temperature"] and state["reach"]:
                decay = max(decay, 1 - _FORGETTING * float(group["lr"]) / state["reach"])
        preconditioner = Preconditioner(_buffer(state, "mean_square", flat), decay, damping)
        _overdamped(noise, particles, gradient, group, preconditioner)


class SGHMC(_LangevinOptimizer):
    """Langevin dynamics with momentum β, by the symplectic Euler scheme (Wenzel et al., 2020). With h = √(lr / N):

        m ← β m - h N g + √(2 (1 - β) T) ξ
        θ ← θ + h m

    A torch optimiser, which at T = 0 is SGD with momentum. The loss, g and the other arguments are as in `SGLD`.
    """

    _own_settings = ("momentum",)

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.01,
        *,
        num_data: int,
        prior_variance: float = 1.0,
        temperature: float = 1.0,
        momentum: float = 0.9,
        seed: int | None = None,
    ) -> None:
        shared = {"num_data": num_data, "prior_variance": prior_variance, "temperature": temperature, "seed": seed}
        super().__init__(params, {"lr": lr, "momentum": momentum} | shared)

    def kinetic_temperature(self) -> float:
        """The mean of m². It settles at the temperature, and a higher value means that `lr` is too large."""
        momenta = [state["momentum_buffer"] for state in self.state.values() if "momentum_buffer" in state]
        total = sum(float(momentum.double().square().sum()) for momentum in momenta)
        return total / sum(momentum.numel() for momentum in momenta) if momenta else math.nan

    def _move(self, noise: Noise, particles: Tensor, gradient: Tensor, group: Group, state: Group, flat: _Flat) -> None:
        sghmc_step(
            noise,
            particles,
            _buffer(state, "momentum_buffer", flat),
            (-group["num_data"] * gradient).sub_(particles, alpha=_prior_precision(group)),
            torch.ones_like(particles),
            _constant(math.sqrt(group["lr"] / group["num_data"]), particles),
            _constant(group["temperature"], particles),
            1 - group["momentum"],
        )
