"""Agents of one shape that learn as a single population, so that many small runs can fill a GPU."""

from collections.abc import Sequence
from typing import Any

from ..base import EnsembleAgent
from ..smc_dqn import SMCDQN
from .base import Cohort, Each, each_in_turn
from .boot_dqn import BootDQNCohort
from .smc_dqn import SMCDQNCohort


def make_cohort(agents: Sequence[EnsembleAgent], each: Each = each_in_turn) -> Cohort[Any]:
    kind: Any = SMCDQNCohort if isinstance(agents[0], SMCDQN) else BootDQNCohort
    cohort: Cohort[Any] = kind(agents, each)
    return cohort
