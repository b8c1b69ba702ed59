"""Runs whose agents are one learner. `advance` takes them all some way, and logs what they did.

The host replaces diverged members, plays greedy evaluations and writes the files, one run at a time, while the program
waits. With the environments on the device, TensorBoard gets only the logged episodes and the last of each chunk, and
in a long run `torch.compile` fuses all of a step but the Triton kernels and SMC-DQN's update.

A script's agent is in no program, since `train` must call its methods and step the environment that it was given. The
exception is a stored run whose environment is already on the device, unless it has callbacks or a subclassed agent.
"""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import dm_env
import numpy as np
import torch

from ....agents.batched import make_learner
from ....agents.batched.feed import Feed
from ....agents.batched.learner import PAUSED
from ....agents.batched.replay import Transitions
from ....agents.batched.tensors import assign, host_copy, stacked
from ....agents.replay.memory import FRAMES, EpisodeMemory, advanced
from ....envs.batched import batched
from ....samplers.cuda_graph import Captured, fused
from ....samplers.kernels.counter import as_uniform, keys_for, words
from ....support.errors import InputError
from ....support.state import State
from .episode_log import EpisodeLog

Each = Callable[[Iterable[int], Callable[[int], Any]], dict[int, Any]]
"""Does some work for each of the runs, and gives the results. A run that has ended or failed is left out of them."""

_STEPS_IN_A_CHUNK, _SECONDS_IN_A_CHUNK = 256, 0.25
_STEPS_BETWEEN_READS, _STEPS_IN_A_GRAPH = 32, 16
# Compiling takes about as long as this many steps lose without it.
_STEPS_BEFORE_COMPILING = 2**14
_ENV_VERSION = 1


@dataclass
class DeviceEnv:
    """A run's row of a batch of environments. `saved` gains its `state` and next `observation` at the first step."""

    saved: State = field(default_factory=lambda: {"version": _ENV_VERSION})
    info: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if (version := self.saved["version"]) != _ENV_VERSION:
            raise InputError(f"the run's environment has format version {version}: upgrade ensembayes")


class ProgramRun(Protocol):
    """What a program asks of a `Run`."""

    agent: Any
    env: Any
    log: EpisodeLog
    device_env: DeviceEnv | None
    program: "Program | None"

    def timestep(self) -> dm_env.TimeStep: ...

    def limits(self) -> tuple[float, float]: ...

    def log_step(self, action: int, new_timestep: dm_env.TimeStep) -> None: ...

    def log_chunk(self, rows: list[list[float]], info_of: Callable[[Sequence[float]], dict[str, Any]]) -> None: ...


def each_in_turn(places: Iterable[int], work: Callable[[int], Any]) -> dict[int, Any]:
    return {place: work(place) for place in places}


def make_program(runs: Sequence[ProgramRun], each: Each = each_in_turn) -> "Program":
    program = (DeviceProgram if runs[0].device_env else HostProgram)(runs, each)
    for run in runs:
        run.program = program
    return program


class Program(ABC):
    """Its learner starts from the states of the runs' agents, which are then out of date until `close`."""

    def __init__(self, runs: Sequence[ProgramRun], each: Each) -> None:
        self.runs, self._each, self._config = runs, each, runs[0].agent.config
        self.learner = make_learner(self._config, [run.agent.capture_state() for run in runs], runs[0].agent.device)
        self.learner.replay.reserve(_STEPS_IN_A_CHUNK)
        self._captured = Captured(self.learner.device)
        self.stream = self._captured.stream
        self._replay_shape, self._since_update = self.learner.replay.shape, 0

    def advance(self) -> None:
        self.start()
        self.finish()

    @abstractmethod
    def start(self) -> None:
        """Give the device its work. Until `finish`, nothing else may ask for a run's state."""

    @abstractmethod
    def finish(self) -> None: ...

    def metrics(self, run: ProgramRun) -> dict[str, float]:
        return self.learner.metrics(self._checked(run))

    def agent_state(self, run: ProgramRun) -> State:
        return self.learner.state(self._checked(run))

    def close(self) -> None:
        """The agents of the runs that go on take their states."""
        runs = self.runs
        for run in runs:
            run.program = None  # or the cycle would keep the device's memory
        self._each(range(len(runs)), lambda place: runs[place].agent.restore_state(self.agent_state(runs[place])))

    def _launch(self, work: Callable[[], None]) -> None:
        """On a GPU, each method that is passed here becomes a graph."""
        if self._replay_shape != self.learner.replay.shape:
            self._replay_shape = self.learner.replay.shape
            self._captured.graphs.clear()
        self._captured(work)

    def _count_step(self) -> None:
        self._since_update += 1
        if self._since_update >= self.learner.update_period:
            self._update()

    def _update(self) -> None:
        for work in self.learner.due_work():
            self._launch(work)
        self._since_update = 0

    def _finish_updates(self) -> None:
        if self._since_update and self.learner.due.any():
            self._update()

    def _checked(self, run: ProgramRun) -> int:
        """The run's place, once it has learned from all its steps."""
        self._finish_updates()
        self.learner.check(place := self.runs.index(run))
        return place

    def _check_all(self) -> None:
        """Let every paused run go on, with room in its replay for another chunk."""
        self._finish_updates()
        self._each(self.learner.unchecked(), self.learner.check)
        self.learner.replay.reserve(_STEPS_IN_A_CHUNK)


class HostProgram(Program):
    """The environments step on the host. Their transitions wait there, and travel with the next observations."""

    def __init__(self, runs: Sequence[ProgramRun], each: Each) -> None:
        super().__init__(runs, each)
        self._memories = [EpisodeMemory() if self._config.memory else None for _ in runs]
        for run, memory in zip(runs, self._memories, strict=True):
            if memory:
                memory.restore_state(run.agent.capture_state()["memory"])
        self._feed, self._steps = Feed(self.learner, self._memories), 0

    def start(self) -> None:
        self._each(range(len(self.runs)), lambda place: self._feed.ask(place, self.runs[place].timestep()))
        self._send()
        self._launch(self._feed.act)

    def finish(self) -> None:
        runs, each, feed = self.runs, self._each, self._feed

        def step(place: int) -> dm_env.TimeStep:
            timestep = runs[place].timestep()
            feed.tell(place, timestep, actions[place], new_timestep := runs[place].env.step(actions[place]))
            return new_timestep

        actions = feed.actions()
        self._steps += 1
        if not actions or self._steps % _STEPS_BETWEEN_READS == 0:
            self._check_all()
        timesteps = each(actions, step)
        each(timesteps, lambda place: runs[place].log_step(actions[place], timesteps[place]))

    def agent_state(self, run: ProgramRun) -> State:
        memory = self._memories[self.runs.index(run)]
        return super().agent_state(run) | ({"memory": memory.capture_state()} if memory else {})

    def _send(self) -> None:
        has_transitions = self._feed.has_transitions
        self._feed.send()
        if has_transitions:
            self._launch(self._feed.record)
            self._count_step()

    def _finish_updates(self) -> None:
        if self._feed.has_transitions:
            self._send()
        super()._finish_updates()


class DeviceProgram(Program):
    """The environments are tensors too, so a step is the same operations for any number of runs, and reads nothing.

    A run stands still at its `limits`, until the host has seen to whatever is due there.
    """

    def __init__(self, runs: Sequence[ProgramRun], each: Each) -> None:
        super().__init__(runs, each)
        learner, device, hosts = self.learner, self.learner.device, [run.env for run in runs]
        self._envs = envs = batched(hosts, device)
        learner.replay.widen(envs.nonzeros + self._config.memory * (FRAMES - 1) * envs.touched)
        purposes = ((env.seed, env.name + json.dumps(env.settings, sort_keys=True)) for env in hosts)
        self._keys, self._barred = keys_for(purposes, device), learner.due.new_zeros(len(runs), learner.num_actions)
        state, observation = envs.start(envs.initial(), self._uniforms(learner.steps)[1])
        self._state, self._observation = state.clone(), self._at_a_start(observation).clone()
        self._saved = [run.device_env.saved for run in runs if run.device_env]
        for place, saved in enumerate(self._saved):
            if "state" in saved:
                self._state[place] = torch.from_numpy(saved["state"])
                self._observation[place] = torch.from_numpy(saved["observation"])
        # The columns are those of `EpisodeLog.totals`.
        self._totals = stacked((np.array(run.log.totals, np.float64) for run in runs), device)
        self._limits, self._ended = self._totals.new_zeros(len(runs), 2), torch.zeros_like(learner.steps)
        self._log = self._totals.new_zeros(len(runs), _STEPS_IN_A_CHUNK + 1, 5 + len(envs.info_names))
        self._is_compiled = False

    def step(self) -> None:
        """Act, step the environments, store, and note the episodes that end."""
        learner, envs, totals = self.learner, self._envs, self._totals
        actions = learner.act(self._observation, totals[:, 3] == 0, self._barred, self._has_room())
        active, actions = actions != PAUSED, actions.clamp(min=0)
        advancing, starting = self._uniforms(learner.steps + 1)
        state, observation, reward, discount, last = envs.advance(self._state, actions, advancing)
        if self._config.memory:
            observation = advanced(torch.unflatten(self._observation, 1, (FRAMES, -1)), observation).flatten(1)
        learner.record(
            Transitions(active, self._observation, actions, reward.float(), discount, observation, self._barred)
        )

        one = torch.ones_like(reward)
        sums = totals + torch.stack([last.double(), one, reward, one, reward], 1)
        self._log[learner.runs, self._ended] = torch.cat([sums, envs.info(state)], 1)
        self._ended += active & last
        assign(totals, active, sums.masked_fill(last[:, None] & (torch.arange(5, device=last.device) >= 3), 0))
        new_state, first_observation = envs.start(state, starting)
        assign(self._state, active, new_state.where(last[:, None], state))
        assign(self._observation, active, self._at_a_start(first_observation).where(last[:, None], observation))

    def start(self) -> None:
        learner, runs, places = self.learner, self.runs, range(len(self.runs))
        limits = self._each(places, lambda place: runs[place].limits())
        ends = torch.tensor([limits.get(place, (0, 0)) for place in places], dtype=torch.float64)
        if self.stream and not self._is_compiled:
            # Every run changes over at the same step, so its rounding depends on neither its batch nor its stops.
            if all(runs[place].log.steps >= _STEPS_BEFORE_COMPILING for place in limits):
                self._is_compiled = True
                self._captured.graphs.clear()
            else:
                ends[:, 1].clamp_(max=_STEPS_BEFORE_COMPILING)
        self._limits.copy_(ends)
        self._ended.zero_()
        if self.stream and learner.updates_at_every_step:
            for _ in range(_STEPS_IN_A_CHUNK // _STEPS_IN_A_GRAPH):
                self._launch(self._many_steps)
            return
        deadline = time.monotonic() + _SECONDS_IN_A_CHUNK
        for step in range(1, _STEPS_IN_A_CHUNK + 1):
            self._launch(self._one_step)
            self._count_step()
            all_wait = step % _STEPS_BETWEEN_READS == 0 and not (self._has_room() & ~learner.needs_check).any()
            if all_wait or time.monotonic() > deadline:
                break

    def step_and_update(self) -> None:
        self.step()
        self.learner.update()

    def _one_step(self) -> None:
        fused(self.step) if self._is_compiled else self.step()

    def _many_steps(self) -> None:
        for _ in range(_STEPS_IN_A_GRAPH):
            fused(self.step_and_update) if self._is_compiled else self.step_and_update()

    def finish(self) -> None:
        runs, each, places = self.runs, self._each, range(len(self.runs))
        self._check_all()
        counts, totals, infos = self._ended.tolist(), self._totals.tolist(), self._envs.info(self._state).tolist()
        log, states, observations = map(host_copy, (self._log[:, : max(counts)], self._state, self._observation))

        def add(place: int) -> None:
            self._saved[place].update(state=states[place], observation=observations[place])
            ended = log[place, : counts[place]].tolist()
            runs[place].log_chunk([*ended, totals[place] + infos[place]], self._envs.info_of)

        each(places, add)

    def _at_a_start(self, observation: torch.Tensor) -> torch.Tensor:
        blank = self.learner.size - observation.shape[1]
        return torch.nn.functional.pad(observation, (0, blank)) if blank else observation

    def _has_room(self) -> torch.Tensor:
        return (self._totals[:, :2] < self._limits).all(-1)

    def _uniforms(self, steps: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """For the step, and for the episode that may start after it."""
        return as_uniform(words(self._keys, steps, 2 * self._envs.draws)).tensor_split(2, -1)
