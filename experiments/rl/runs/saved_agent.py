"""Any agent in a run's checkpoint: ours by their own means, and others through `state_dict`."""

import zlib
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from bsuite.baselines.base import Agent

from ....agents.base import EnsembleAgent
from ....agents.migrations import read_checkpoint
from ....agents.replay.buffers import left_out
from ....support.errors import FolderError, ResumeWarning, warn
from ....support.json_file import first_difference
from ....support.state import State
from ....support.tensor_file import arrays_of
from .fingerprint import fingerprint, without_text
from .own_state import own_made_with, packed, unpacked
from .plan import BEST_NAME

_LARGEST_KEPT_REPLAY = 2**23
_BLOCKS = "/frames/blocks/"
_LEFT: WeakKeyDictionary[EnsembleAgent, tuple[Path, State]] = WeakKeyDictionary()


def capture_agent(agent: Agent) -> State:
    return agent.capture_state() if isinstance(agent, EnsembleAgent) else packed(agent)


def learning_mark(state: State) -> State:
    """Tells apart what two of our agents with the same settings and seed have learned."""
    weights = zlib.crc32(np.ascontiguousarray(state["population"]["particles"]).data)
    return {"version": 1, "steps": state["steps"], "weights": weights}


def note_left(agent: EnsembleAgent, path: Path) -> None:
    """A run that fails leaves its agent past the checkpoint at `path`, where no file would recognise it."""
    _LEFT[agent] = path.resolve(), learning_mark(agent.capture_state())


def for_playing(state: State) -> State:
    """An agent's state without its replay, if that is large."""
    if "frames" in state and "fields" in state:
        is_large = sum(array.nbytes for array in arrays_of(state).values()) > _LARGEST_KEPT_REPLAY
        return left_out(state) if is_large else state
    state = {key: for_playing(part) if isinstance(part, dict) else part for key, part in state.items()}
    return state | ({"without_priors": []} if state.get("replay", {}).get("is_left_out") else {})


def read_record(path: Path) -> dict[str, Any]:
    """A checkpoint, for all but the replay of one of our agents."""
    return read_checkpoint(path, lambda name, array: None if _BLOCKS in name else array)


def read_for(agent: Agent, path: Path) -> dict[str, Any]:
    """A checkpoint to restore the agent from. The frames that it has already, as after `load`, are not held twice."""
    held = arrays_of({"agent": agent.capture_state()}) if isinstance(agent, EnsembleAgent) else {}
    held = {name: array for name, array in held.items() if _BLOCKS in name}
    return read_checkpoint(
        path, lambda name, array: held[name] if name in held and np.array_equal(held[name], array) else array
    )


def check_agent(agent: Agent, checkpoint: dict[str, Any], path: Path) -> None:
    """Refuse another run's checkpoint."""
    state, is_ours = checkpoint["agent"], isinstance(agent, EnsembleAgent)
    if "run" not in checkpoint and path.name != BEST_NAME:
        raise FolderError(f"{path} is a saved agent, not a run's checkpoint: choose another folder")
    if difference := first_difference(state["made_with"], agent.made_with() if is_ours else own_made_with(agent)):
        raise FolderError(f"{path} is from a different run ({difference}): choose another folder")
    if is_ours and (part := agent.differing_part(state)):
        raise FolderError(f"{path} is from a different run (it had another {part}): choose another folder")
    if is_ours and "run" in checkpoint and not _is_the_runs_own(agent, checkpoint, path):
        raise FolderError(
            f"{path} would replace what the agent has learned elsewhere: choose another folder, or go on with that "
            f"run's own agent, from load({str(path.parent)!r})"
        )


def _is_the_runs_own(agent: EnsembleAgent, checkpoint: dict[str, Any], path: Path) -> bool:
    """Whether it is new, or as the run found, saved or left it. Of the first, an older run knows only the steps."""
    now, saved, run = learning_mark(agent.capture_state()), learning_mark(checkpoint["agent"]), checkpoint["run"]
    first = run.get("first_agent") or now | {"steps": saved["steps"] - run["log"]["steps"]}
    return not now["steps"] or now in (first, saved) or _LEFT.get(agent) == (path.resolve(), now)


def restore_agent(agent: Agent, checkpoint: dict[str, Any], path: Path) -> None:
    """Put the agent in the state that a run's checkpoint holds."""
    check_agent(agent, checkpoint, path)
    state = checkpoint["agent"]
    if not isinstance(agent, EnsembleAgent):
        agent.load_state_dict(unpacked(state))
        now, stored = fingerprint(agent), without_text(state.get("fingerprint", {}))
        if lost := [name for name, mark in stored.items() if now.get(name) != mark]:
            message = f"after load_state_dict, the agent differs from the one in {path} in {', '.join(lost)}"
            warn(ResumeWarning, f"{message}: if that affects what it does, add it to state_dict")
    else:
        agent.restore_state(state)
        if (step := (state.get("conversion") or {}).get("converted_at_step")) == state["steps"]:
            message = f"{path} holds the former tabular or paper agent: from step {step} it goes on"
            warn(ResumeWarning, f"{message} as SMC-DQN without cells, from its networks and replay")
