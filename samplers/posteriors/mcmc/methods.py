"""The kernels that `sample` knows by name."""

import inspect
from collections.abc import Callable
from typing import Any

from ....support.errors import InputError
from ...kernels.base import Kernel
from ...kernels.exact.metropolis import HMC, MALA
from ...kernels.exact.nuts import NUTS
from ...kernels.microcanonical import Microcanonical
from ...kernels.sghmc import SymplecticEuler
from ...kernels.sgld import PSGLDKernel, SGLDKernel
from ..start_checks import check_options

KERNELS: dict[str, Callable[..., Kernel]] = {
    "nuts": NUTS,
    "hmc": HMC,
    "mala": MALA,
    "sgld": SGLDKernel,
    "psgld": PSGLDKernel,
    "sghmc": SymplecticEuler,
    "mclmc": Microcanonical,
}


def check_method(method: str, options: dict[str, Any]) -> None:
    if method not in KERNELS:
        raise InputError(f"method must be one of {', '.join(KERNELS)}, not {method!r}; for SMC, call smc()")
    _, *known = inspect.signature(KERNELS[method]).parameters.values()
    check_options(method, options, [each.name for each in known])
    if "step_size" not in options and any(each.default is each.empty for each in known):
        raise InputError(f"{method} does not tune its step: give step_size")
