"""What SGLD and SGHMC share: their settings and their noise."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from ...support.state import Keys
from ..backend import Backend, choose_backend
from ..population import Population
from ..schedules import Schedule, constant
from ..seeding import seeded_generator
from .base import Kernel, per_particle
from .noise import NormalStream


class Noise(NamedTuple):
    """The torch back end draws from `generator`, and Numba from `stream`."""

    backend: Backend
    generator: torch.Generator
    stream: NormalStream


class LangevinKernel(Kernel):
    _saved: ClassVar[Keys] = {"steps": "_steps", "generator": "_generator", "stream": "_stream"}

    def __init__(
        self,
        population: Population,
        step_size: float | Tensor,
        *,
        temperature: float | Tensor = 1.0,
        schedule: Schedule | None = None,
        seed: int = 0,
        backend: str = "auto",
    ) -> None:
        particles = self._particles = population.particles
        self._step_size = per_particle("step_size", step_size, particles)
        self._temperature = per_particle("temperature", temperature, particles)
        self._schedule, self._steps = schedule or constant, 0
        self._gradient = torch.zeros_like(particles)
        self._generator = seeded_generator(seed, "langevin", particles.device)
        self._stream = NormalStream(seed, len(particles))
        self._noise = Noise(choose_backend(backend, particles.device, particles.dtype), self._generator, self._stream)
