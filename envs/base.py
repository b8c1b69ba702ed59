"""What every environment of ours has in common."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import dm_env

MAX_SEED = 2**32 - 1


class SeededEnvironment(dm_env.Environment):  # type: ignore[misc]
    """A seeded environment that knows how it was made.

    Attributes:
        name, seed, args, wrapper_names: what `load` needs to make it again. It refuses a name that it cannot make.
        settings: all that is known to define the task, as JSON values.
        bsuite_id: None unless the environment is that id's task, up to its seeds and MNIST's pixels.
        experiment: the bsuite experiment that it comes from, if any.
        default_episodes: the length of a run, unless the user gives one.
    """

    name: str
    seed: int
    args: dict[str, Any]
    wrapper_names: Sequence[str] = ()
    settings: dict[str, Any]
    bsuite_id: str | None = None
    experiment: str | None = None
    default_episodes: int

    @abstractmethod
    def rewind(self) -> None:
        """Go back to the state just after construction, from which replaying a run's actions restores that run."""

    def close(self) -> None:
        """Free whatever the environment holds."""
