"""Whether an environment is the task of a run: its constants are the run's, or it repeats all that the run saw.

Neither test serves alone. A start time differs in every copy of one task, and unseeded noise never repeats.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Self

import dm_env

from ....envs.base import SeededEnvironment
from ....support.errors import FolderError, InputError
from ....support.json_file import first_difference
from ....support.state import State
from .action_history import ActionHistory, NotRepeatableError
from .constants import attribute_marks
from .saved_wrappers import restore_wrappers

_VERSION = 2

Refusal = Callable[[str], Exception]


@dataclass
class TaskRecord:
    """`constants` marks the environment's attributes that the run has not seen change."""

    constants: dict[str, str]
    wrapped_returns: bool = False

    @classmethod
    def of(cls, run: State) -> Self:
        """A run from before this record has logged the wrapped rewards, and must go on in that unit."""
        if (saved := run.get("task")) is None:
            return cls({}, wrapped_returns=True)
        if saved["version"] not in (1, _VERSION):
            raise InputError(f"the run's task has format version {saved['version']}: upgrade ensembayes")
        constants = saved["constants"]
        if saved["version"] == 1:  # its checksums were made in another way, but its numbers still hold
            constants = {name: mark for name, mark in constants.items() if not mark.startswith("#")}
        return cls(constants, saved["wrapped_returns"])

    def state(self) -> State:
        return {"version": _VERSION, **asdict(self)}

    def drop_changed(self, env: dm_env.Environment) -> None:
        now = attribute_marks(env, self.constants)
        self.constants = {name: mark for name, mark in self.constants.items() if now.get(name) == mark}

    def difference(self, env: dm_env.Environment) -> str | None:
        return first_difference(self.constants, dict.fromkeys(self.constants) | attribute_marks(env, self.constants))


def _folder_is_taken(cause: str) -> Exception:
    return FolderError(f"{cause}: choose another folder, or make the environment as it was, with the same seeds")


def cannot_evaluate(cause: str) -> Exception:
    return InputError(
        f"{cause}, and evaluation makes its own by name: fix all of the task by its arguments, or build it in a "
        "script, for evaluate() or as eval_env"
    )


def replay(
    env: dm_env.Environment, run: State, on_episode: Callable[[int], object], refusal: Refusal = _folder_is_taken
) -> tuple[ActionHistory, dm_env.TimeStep | None, list[tuple[int, float]]]:
    """Bring a fresh environment to where the run's was. Returns the run's history, and what its `replay` gives."""
    record, history = TaskRecord.of(run), ActionHistory()
    difference = record.difference(env)
    # A script's wrappers keep what they have learned since. But restoring them could write over another argument.
    if not difference or getattr(env, "wrapper_names", None):
        restore_wrappers(env, run, "first_wrappers")
    try:
        if run["history"] is None:
            raise NotRepeatableError("its actions were not kept")
        history.restore(run["history"])
        return history, *history.replay(env, on_episode, record.wrapped_returns)
    except Exception as error:  # another task may object to the run's actions in any way
        if difference:
            raise refusal(f"the run had another environment ({difference})") from error
        raise


def check_task(
    env: dm_env.Environment, run: State, refusal: Refusal = _folder_is_taken, seed: int | None = None
) -> bool:
    """Refuse another task. `seed` is the run's, if `env` has another. Returns whether it took a replay to tell."""
    if not TaskRecord.of(run).difference(env):
        return False
    if not isinstance(env, SeededEnvironment):
        replay(env, run, lambda _: None, refusal)
        return True
    own_seed = env.seed
    try:
        env.seed = own_seed if seed is None else seed
        env.rewind()
        with suppress(NotRepeatableError):  # made anew, it has the run's constants
            replay(env, run, lambda _: None, refusal)
    finally:
        env.seed = own_seed
    env.rewind()
    return True
