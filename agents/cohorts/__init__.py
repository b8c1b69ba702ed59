"""Agents of one shape that learn as a single population, so that many small runs can fill a GPU."""

from collections.abc import Sequence
from typing import Any

from ..base import EnsembleAgent
from ..boot_dqn import BootDQN
from ..tabular.agent import TabularSMCDQN
from .base import Cohort, Each, each_in_turn
from .boot_dqn import BootDQNCohort
from .in_turn import InTurn


def make_cohort(agents: Sequence[EnsembleAgent], each: Each = each_in_turn) -> Cohort[Any] | InTurn:
    from ..tabular.cohort import TabularCohort  # which imports this package

    for kind, cohort in (BootDQN, BootDQNCohort), (TabularSMCDQN, TabularCohort):
        if isinstance(agents[0], kind):
            return cohort(list[Any](agents), each)
    return InTurn(agents, each)
