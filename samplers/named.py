"""Parameters with names and constraints, as points of R^P."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Transform, constraints

from ..support.errors import InputError
from .networks.network import Shapes, split_by_name
from .transforms import onto

Values = dict[str, Tensor]
Constraints = Mapping[str, constraints.Constraint | Transform | Literal["ordered"]]


@dataclass(frozen=True)
class NamedParameters:
    """Samplers move *free* points `[K, P]`. A user's functions and draws have the constrained values."""

    shapes: Shapes
    transforms: dict[str, Any]
    given: Constraints

    @classmethod
    def of(cls, shapes: Shapes, given: Constraints | None) -> Self:
        for name in given or {}:
            if name not in shapes:
                raise InputError(f"constraints has {name!r}, but the parameters are {', '.join(shapes)}")
        return cls(shapes, {name: onto(name, each) for name, each in (given or {}).items()}, given or {})

    def free(self, values: Values) -> Tensor:
        """From values that are each `[K, ...]`."""
        parts = dict(values)
        for name, transform in self.transforms.items():
            value, given = values[name], self.given[name]
            try:
                parts[name] = part = transform.inv(value)
                transform.log_abs_det_jacobian(part, value)
                fits = transform.codomain.event_dim < value.ndim and transform(part[:1]).shape == value[:1].shape
            except (RuntimeError, ValueError):
                fits = False
            if not fits:
                raise InputError(
                    f"{name} has shape {list(self.shapes[name])}, but its constraint {given!r} is no bijection with a "
                    "Jacobian onto that shape"
                )
            allowed: Any = given if isinstance(given, constraints.Constraint) else transform.codomain
            if not (allowed.check(value).all() and part.isfinite().all()):
                raise InputError(f"{name} must start strictly inside its constraint, {given!r}")
        return flat(parts).to(next(iter(values.values())))

    def values(self, free: Tensor) -> Values:
        return self._both_scales(free)[1]

    def flat_values(self, free: Tensor) -> Tensor:
        return flat(self.values(free))

    def with_jacobian(
        self, log_density: Callable[[Values], Tensor], temperature: float = 1.0
    ) -> Callable[[Tensor], Tensor]:
        """The density of the free points, if their values have this one. The Jacobian escapes the temperature."""

        def of_free(free: Tensor) -> Tensor:
            parts, values = self._both_scales(free)
            total = log_density(dict(values))
            if not isinstance(total, Tensor) or total.shape != (len(free),):
                return total  # for the caller to refuse, which broadcasting would prevent
            for name, transform in self.transforms.items():
                terms = transform.log_abs_det_jacobian(parts[name], values[name])
                total = total.add(terms.reshape(len(free), -1).sum(-1), alpha=temperature)
            return total

        return of_free

    def free_parts(self, free: Tensor) -> Values:
        shapes = {name: tuple(each.inverse_shape(self.shapes[name])) for name, each in self.transforms.items()}
        return split_by_name(free, self.shapes | shapes)

    def _both_scales(self, free: Tensor) -> tuple[Values, Values]:
        parts = self.free_parts(free)
        return parts, parts | {name: each(parts[name]).to(free.dtype) for name, each in self.transforms.items()}


def as_values(given: Mapping[str, Any]) -> Values:
    """Tensors on one device, in the widest float that any of them has."""
    if not given or not all(isinstance(name, str) for name in given):
        raise InputError("named parameters must be a dict from one or more names to their values")
    arrays = [torch.as_tensor(value) for value in given.values() if isinstance(value, Tensor | np.ndarray | np.generic)]
    floats = [each.dtype for each in arrays if each.is_floating_point()] or [torch.get_default_dtype()]
    device = next((each.device for each in arrays if not each.is_cpu), None)
    values = {}
    for name, value in given.items():
        try:
            values[name] = torch.as_tensor(value, dtype=reduce(torch.promote_types, floats), device=device).detach()
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"{name} must be a number or a tensor, not {value!r}") from None
    return values


def flat(parts: Values) -> Tensor:
    return torch.cat([part.reshape(len(part), -1) for part in parts.values()], -1)
