"""Whether chains can be trusted, by the limits of Vehtari et al. (2021), and what to do if not."""

import math
import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from ....support.errors import ConvergenceWarning
from ...networks.module_target import ModuleTarget
from ...population import DivergenceWarning
from ...target import Target
from ..diagnostics import LEAST_ESS, MIN_DRAWS, R_HAT_LIMIT, effective_sample_size, r_hat, tail_effective_sample_size
from .chain_state import ChainState, Stretch

WATCHED_PARAMETERS = 2048
WATCHED_OUTPUTS = 256
_FAR_APART = 1.1


class Agreement(NamedTuple):
    """The worst values among `subject`. `ess` is the lesser of the bulk's and the tails'."""

    subject: str
    r_hat: float
    ess: float

    @property
    def is_good(self) -> bool:
        return self.r_hat <= R_HAT_LIMIT and self.ess >= LEAST_ESS

    def complaint(self, cures: list[str]) -> str:
        return (
            f"the chains have not mixed (R-hat {self.r_hat:.3f} and ESS {self.ess:.0f} at worst among the "
            f"{self.subject}, for limits of {R_HAT_LIMIT} and {LEAST_ESS}): {', or '.join(cures)}"
        )


def mixing_of(stretch: Stretch, state: ChainState, target: Target) -> Agreement | None:
    """A network is judged by its outputs, since its weights have symmetries that no chain crosses."""
    draws, subject = stretch.draws, "parameters"
    if draws.shape[1] < MIN_DRAWS:
        return None
    # Constraints and a target's support fix some numbers. Any other that never moves is stuck.
    if _varying(draws).sum() < (target.support.size if target.support else state.positions.shape[1]):
        return Agreement(subject, math.inf, 0.0)
    if isinstance(target, ModuleTarget):
        outputs = target.data_factor.probe_outputs(draws.flatten(0, 1), WATCHED_OUTPUTS)
        draws, subject = outputs.reshape(*draws.shape[:2], -1), "predictions"
    return agreement_of(draws, subject)


def agreement_of(draws: Tensor, subject: str) -> Agreement | None:
    """Of `[chains, draws, quantities]`, or None if none of them varies."""
    watched = _varying(draws).nonzero()[:, 0]
    if not len(watched):
        return None
    draws = draws[..., watched[:: math.ceil(len(watched) / WATCHED_PARAMETERS)]]
    sizes = torch.fmin(effective_sample_size(draws), tail_effective_sample_size(draws))
    return Agreement(subject, float(r_hat(draws).nan_to_num(math.inf, math.inf).max()), float(sizes.nan_to_num().min()))


def _varying(draws: Tensor) -> Tensor:
    return draws.amax((0, 1)) != draws.amin((0, 1))


def warn_of_doubts(stretch: Stretch, state: ChainState, mixing: Agreement | None) -> None:
    chains, draws = stretch.draws.shape[:2]
    trajectories = chains * draws * state.thin
    totals = {name: float(values.sum()) for name, values in stretch.statistics.items()}
    divergences, cut_short = int(totals.get("divergences", 0)), totals.get("cut_short", 0) / trajectories
    rounding = ["work in float64, in case rounding is the cause"] if stretch.draws.dtype == torch.float32 else []
    if divergences:
        cures = ["raise target_acceptance", "give any bounds as constraints", *rounding]
        message = (
            f"{divergences} of {trajectories} trajectories diverged or left the support, so the draws may miss part of "
            f"the posterior: {', or '.join(cures)}"
        )
        raised = f". Proposals were rejected where the model raised, last with {state.last_error}"
        warnings.warn(message + (raised if state.last_error else ""), DivergenceWarning, stacklevel=3)
    if mixing and not mixing.is_good:
        cures = []
        if math.isinf(mixing.r_hat):
            cures.append("some have never moved, so lower step_size or raise burn_in")
        elif mixing.r_hat > _FAR_APART:
            cures += ["run them for longer, with more burn_in", "use smc if they sit in separate modes"]
        else:
            # R-hat² - 1 falls as 1 / length, and half as much again leaves room for the estimates' noise.
            factor = 1.5 * max(LEAST_ESS / max(mixing.ess, 1), (mixing.r_hat**2 - 1) / (R_HAT_LIMIT**2 - 1))
            cures.append(f"run them for longer, as with posterior.extend({float(f'{draws * (factor - 1):.1g}'):.0f})")
        if cut_short > 0.5:
            cures.append(f"raise max_leapfrog_steps, which cut {cut_short:.0%} of the trajectories short")
            cures.append("give a proper prior to any parameter that lacks one")
        warnings.warn(mixing.complaint(cures + rounding), ConvergenceWarning, stacklevel=3)
