"""The prior that SMC starts from, and its draws."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution

from ....support.errors import ConvergenceWarning, InputError, warn
from ...factors import Factor, FunctionFactor, Product
from ...free_prior import free_prior
from ...kernels.exact.leapfrog import Hamiltonian, Metric
from ...named import Constraints, NamedParameters, as_values, flat
from ...networks.module_target import ModuleTarget
from ...networks.network import Shapes
from ...seeding import borrowed_global_generator, seeded_generator
from ...target import Target
from ..start_checks import check_count, check_factors, check_size, own_copy

PriorSource = Callable[..., Tensor] | Mapping[str, Distribution] | Target
Particles = Tensor | Mapping[str, Tensor] | int | None

_DEFAULT_PARTICLES = 1000
# The moves keep this many tensors of the particles' size.
_WORKING_COPIES = 8
_TRIAL_MOVES = 12
_FALSE_ALARM_CHANCE = 1e-6


class Start(NamedTuple):
    """`particles` are free of constraints."""

    particles: Tensor
    parameters: NamedParameters | None

    def prior(self, source: Callable[..., Tensor] | Mapping[str, Distribution]) -> Factor:
        named: Any = self.parameters
        if not isinstance(source, Mapping):
            return FunctionFactor(named.with_jacobian(source) if named else source, "log_prior")
        priors = {name: free_prior(name, prior).free for name, prior in source.items()}

        def log_prior(free: Tensor) -> Tensor:
            terms = {name: priors[name].log_prob(part) for name, part in named.free_parts(free).items()}
            return flat(terms).sum(-1, dtype=torch.float64)

        return FunctionFactor(log_prior, "log_prior")


def start_of(source: PriorSource, particles: Particles, constraints: Constraints | None, seed: int) -> Start:
    if isinstance(source, Mapping):
        return _drawn(source, particles, constraints, seed)
    if isinstance(particles, Mapping) and not isinstance(source, Target):
        values = as_values(particles)
        if len({value.shape[:1] for value in values.values()} - {()}) != 1 or not all(v.ndim for v in values.values()):
            raise InputError("named particles must each be [K, ...], with one K")
        parameters = named_parameters(source, {name: tuple(v.shape[1:]) for name, v in values.items()}, constraints)
        return Start(own_copy(parameters.free(values)), parameters)
    if constraints or isinstance(particles, Mapping):
        raise InputError("names and constraints go with functions, and a dict of priors or of particles")
    if is_given(source, particles):
        return Start(own_copy(torch.as_tensor(particles)), None)
    if not isinstance(source, ModuleTarget):
        raise InputError("particles must be a tensor [K, P], drawn from the prior; or give a dict of priors")
    return Start(source.prior_draws(_count(particles, source.size), seed=seed), None)


def is_given(source: PriorSource, particles: Particles) -> bool:
    return not (particles is None or isinstance(particles, Integral) or isinstance(source, Mapping))


def named_parameters(source: PriorSource, shapes: Shapes, constraints: Constraints | None) -> NamedParameters:
    if not isinstance(source, Mapping):
        return NamedParameters.of(shapes, constraints)
    if constraints:
        raise InputError("a dict of priors brings its own constraints, as each distribution's support")
    return NamedParameters.of(shapes, {name: free_prior(name, prior).onto for name, prior in source.items()})


def check_possible(prior: Factor, particles: Tensor) -> None:
    if not check_factors([prior], particles).all():
        raise InputError("log_prior is -inf at some of the particles: SMC must start from draws of the prior")
    if (particles == particles[0]).all():
        raise InputError("the particles are all the same: SMC must start from many draws of the prior")


@torch.no_grad()
def warn_unless_drawn_from(prior: Factor, particles: Tensor) -> None:
    """Under a reversible move that keeps the prior, any change in its draws is as likely as the opposite change.

    So a sum of changes, over the root of their squares, passes t with a chance below 2 exp(-t² / 2), for any prior.
    """
    moved, target = particles.clone(), Product(prior, [])
    generator = seeded_generator(0, "prior check", particles.device)
    scale = (particles - particles.median(0).values).abs().median(0).values
    scale = scale.where(scale > 0, 1.0)
    dynamics = Hamiltonian(moved, target, moved.new_ones(len(moved)), generator)
    for _ in range(_TRIAL_MOVES):
        steps = 2 * 1e-3 ** moved.new_empty(len(moved)).uniform_(generator=generator).square()
        dynamics.transition(Metric(scale), steps * len(scale) ** -0.25, 2)
    centre = torch.cat([particles, moved]).median(0).values
    shift, widening = (moved - particles) / scale, ((moved - centre).abs() - (particles - centre).abs()) / scale
    rise = (target.log_density(moved) - target.log_density(particles)) / math.sqrt(len(scale))
    changes = torch.cat([shift, widening, rise[:, None]], 1).tanh()
    scores = (changes.sum(0) / changes.norm(dim=0)).nan_to_num().abs()
    if scores.max() > math.sqrt(2 * math.log(2 * len(scores) / _FALSE_ALARM_CHANCE)):
        warn(
            ConvergenceWarning,
            f"the particles are not draws of the prior (moves under it shift them by {scores.max():.0f} standard "
            "errors), so the evidence will be wrong, and the posterior may be: draw them from log_prior's "
            "distribution, or give a dict of priors",
        )


def _count(particles: Any, size: int) -> int:
    count = _DEFAULT_PARTICLES if particles is None else particles
    check_count("particles", count, 2)
    check_size("SMC", _WORKING_COPIES * count * size, "use fewer particles, or sample fewer parameters")
    return int(count)


def _drawn(
    priors: Mapping[str, Distribution], particles: Particles, constraints: Constraints | None, seed: int
) -> Start:
    free = {name: free_prior(name, prior).free for name, prior in priors.items()}
    if not isinstance(particles, Integral | None):
        raise InputError("a dict of priors draws its own particles: give their number")
    shapes = {name: tuple(prior.batch_shape + prior.event_shape) for name, prior in priors.items()}
    count = _count(particles, sum(map(math.prod, shapes.values())))
    cuda = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    with borrowed_global_generator(seeded_generator(seed, "prior"), cuda=cuda):
        draws = as_values({name: prior.sample((count,)) for name, prior in free.items()})
    return Start(own_copy(flat(draws)), named_parameters(priors, shapes, constraints))
