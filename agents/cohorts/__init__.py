"""Agents of one shape that learn as a single population, so that many small runs can fill a GPU."""

from collections.abc import Sequence
from typing import Any

from ..base import EnsembleAgent
from ..boot_dqn import BootDQN
from .base import Cohort, Each, each_in_turn
from .boot_dqn import BootDQNCohort


def make_cohort(agents: Sequence[EnsembleAgent], each: Each = each_in_turn) -> Cohort[Any]:
    from ..tabular.cohort import TabularCohort  # which imports this package

    kind: Any = BootDQNCohort if isinstance(agents[0], BootDQN) else TabularCohort
    cohort: Cohort[Any] = kind(agents, each)
    return cohort
