"""One run in its folder: the loop over steps, with its logs and checkpoints.

A checkpoint's header holds `ensembayes_format_version`, a CRC-32, and all the state but its arrays as JSON:

    agent               Ours: its `state_dict`, with the replay as in `agents/replay/`. A user's: the bytes `structure`
                        and `numbers` of `own_state.py`, and its `fingerprint`. A script's config has the first one as
                        `agent_fingerprint`.
    wrappers            The wrappers' state, if they have any, packed as a user's agent is, with its own version.
    run/first_wrappers  The same, as the run found them.
    run/first_agent     The `learning_mark` of one of ours, as the run found it, with its own version.
    run/task            A `TaskRecord`, with its own version.
    run/history         The actions, from the step at which the environment began to step on the host.
    run/batched_env     In their place, a `DeviceEnv`, with its own version. Without it, a run goes on on the host.

`best.safetensors` has `agent`, `wrappers` and its `evaluation`. A replay that it leaves out is marked `is_left_out`.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import dm_env
import numpy as np
from bsuite.baselines.base import Agent
from dm_env import specs

from ....agents.base import EnsembleAgent
from ....agents.batched import can_batch, suits_observations
from ....agents.boot_dqn import BootDQN
from ....agents.config import own_parts
from ....agents.dqn import DQN
from ....agents.migrations import write_checkpoint
from ....agents.replay import read_observation
from ....agents.smc_dqn import SMCDQN
from ....envs.base import SeededEnvironment
from ....envs.bsuite.environment import BsuiteEnvironment
from ....support.errors import FolderError, InputError, PerformanceWarning, ResumeWarning, warn
from ....support.files import remove_partials, write_atomically
from ....support.precision import Float32Cast
from ...runner.board import Board
from ...runner.folder import RunFolder
from ...runner.pace import Pace, throttled
from .action_history import ActionHistory, NotRepeatableError
from .constants import attribute_marks
from .episode_log import EpisodeLog, is_logged, next_logged
from .evaluator import Evaluator
from .own_state import has_state
from .plan import BEST_NAME, RunPlan
from .programs import DeviceEnv, Program, make_program
from .replay_space import ReplaySpace
from .returns_file import ReturnsFile
from .rewards import scored_reward
from .saved_agent import capture_agent, check_agent, for_playing, learning_mark, note_left, read_for, restore_agent
from .saved_wrappers import capture_wrappers, restore_wrappers
from .task import TaskRecord, replay
from .time_limit import ENDLESS_STEPS, TIME_LIMIT_CURE, has_time_limit

Watcher = Callable[[int, str], bool | None]
"""Takes the episodes or steps done and a status, a few times a second. Returning True asks to save and stop."""

# A TensorBoard event costs a good part of a step, so diagnostics are written no more often than this.
_STEPS_BETWEEN_DIAGNOSTICS = 100
# In a program they take reads from the device, which hold up all the other runs.
_MORE_STEPS_FOR_EACH_RUN = 20
# A task that cannot be evaluated is refused this early, and not only at its first evaluation.
_STEPS_BEFORE_A_TRIAL = 256


class TrainingStep(NamedTuple):
    """What a callback of `train` gets."""

    agent: Agent
    steps: int
    episodes: int
    action: int
    timestep: dm_env.TimeStep
    episode_return: float | None
    evaluation: float | None


Callback = Callable[[TrainingStep], object]


class Run:
    """Only agents with a `state_dict` have checkpoints. `log_copies` are further paths that get the CSV.

    If the run `owns_env`, nobody else reads that or the agent. Then a `program` may stand in for the agent, and a
    `device_env` for the environment.
    """

    def __init__(
        self,
        agent: Agent,
        env: dm_env.Environment,
        folder: RunFolder,
        plan: RunPlan,
        watch: Watcher,
        log_copies: Sequence[Path] = (),
        *,
        eval_env: dm_env.Environment | None = None,
        data_dir: Path | None = None,
        callbacks: Sequence[Callback] = (),
        owns_env: bool = False,
    ) -> None:
        self.agent, self.env, self._folder, self._plan, self._watch = agent, env, folder, plan, watch
        seeded = isinstance(env, SeededEnvironment)
        self._log_paths = [*log_copies, folder.path / plan.log_name]
        self.log = EpisodeLog(stochastic_deep_sea=seeded and env.experiment == "deep_sea_stochastic")
        evaluates = "eval_every" in plan.description
        self._evaluator = Evaluator(plan.description, folder.path, eval_env, data_dir) if evaluates else None
        self._callbacks, self._is_called_off = callbacks, False
        self._returns = ReturnsFile(folder.path)
        self._may_be_endless = not has_time_limit(env)
        # Our agents cast what a plain dm_env shows them, so its observations are watched here.
        self._cast = Float32Cast() if isinstance(agent, EnsembleAgent) and not seeded else None
        self._resumable = has_state(agent)
        self._history = ActionHistory() if (self._resumable or evaluates) and _can_replay(agent, env) else None
        fits_program = _fits_program(agent) and not callbacks and suits_observations(env.observation_spec())
        self._uses_program = owns_env and fits_program
        self._fits_device = fits_program and type(env) is BsuiteEnvironment
        self.device_env = DeviceEnv() if owns_env and self._fits_device else None
        self.program: Program | None = None
        self._space: ReplaySpace | None = None
        self._first_wrappers: dict[str, Any] = {}
        self._first_agent = learning_mark(agent.capture_state()) if isinstance(agent, EnsembleAgent) else None
        self._timestep: dm_env.TimeStep | None = None
        self._resumed_from_step = self._next_diagnostics = self._next_look = 0
        self._metrics: dict[str, float] = {}
        self._earlier_seconds = self._start = 0.0

    def complete(self, checkpoint_every: float) -> dict[str, Any]:
        """Start, resume or extend the run, and return its summary. Raises `KeyboardInterrupt` if it was stopped."""
        with ExitStack() as held:
            if summary := self.open(held, checkpoint_every):
                return summary
            if isinstance(self.agent, EnsembleAgent):
                held.callback(note_left, self.agent, self._folder.checkpoint)
            if self._uses_program or self.device_env:
                with closing(make_program([self])) as program:
                    self._pace.complete(program.advance, self.is_finished)
            else:
                self._pace.complete(self._step, self.is_finished)
            return self.finish()

    def _step(self) -> None:
        timestep = self.timestep()
        action = self.agent.select_action(timestep)
        new_timestep = self.env.step(action)
        self.agent.update(timestep, action, new_timestep)
        self.log_step(action, new_timestep)
        if self._space and self.log.steps >= self._space.next_check and not self.is_finished():
            try:
                self._check_space(self._space)
            except InputError:
                self.save()
                raise

    def _check_space(self, space: ReplaySpace) -> None:
        """An episode takes at least one step."""
        plan, log, first = self._plan, self.log, None
        most = (plan.steps or math.inf) - log.steps
        least = 0 if plan.description["stop_when_solved"] else min(most, (plan.episodes or math.inf) - log.episodes)
        if not len(space.replay):
            size = math.prod(self.agent.made_with()["observation_shape"])
            first = read_observation(self.timestep().observation, size, log.steps)
        space.check(log.steps, least, most, space.replay.row_bytes(first))

    def open(self, held: ExitStack, checkpoint_every: float) -> dict[str, Any] | None:
        """Lock the folder for as long as `held`, and start or resume. Returns the summary if nothing is left to do."""
        folder = self._folder
        held.enter_context(folder.lock())
        summary = folder.finished_summary(self._plan)  # another process may have finished it since the caller looked
        if not (self._resumable or "seed" in self._plan.description):  # nothing tells that it is the same run
            folder.check_unused(self._plan)
        elif summary:
            return summary
        elif folder.summary.exists() and not folder.checkpoint.exists():
            raise FolderError(f"{folder.path} holds a finished run with no checkpoint to extend: choose another folder")
        elif folder.checkpoint.exists() and not self._resumable:
            raise FolderError(
                f"{folder.checkpoint} needs an agent with load_state_dict: add it, or choose another folder"
            )
        if isinstance(self.env, SeededEnvironment):
            self.env.rewind()
        self._first_wrappers = capture_wrappers(self.env, "first_wrappers") if self._resumable else {}
        self._task = TaskRecord(attribute_marks(self.env))
        run_info, replayed = self._resume(folder.checkpoint) if folder.checkpoint.exists() else ({}, [])
        if not self.device_env:
            self.log.count_from(run_info, self._read_info())
            if isinstance(self.agent, EnsembleAgent) and (kept := self.agent.kept_replay()) is not None:
                self._space = ReplaySpace(kept, folder.checkpoint, self.log.steps)
                self._check_space(self._space)
        if self._evaluator:
            self._evaluator.open(held)
        folder.begin(self._plan)
        if self._evaluator:
            self._evaluator.write()
        for path in self._log_paths:
            remove_partials(path)
        self._returns.begin(self.log.episodes, replayed)
        self._board = held.enter_context(closing(Board(self._folder.path, self.log.steps + 1)))
        self._start, self._pace = time.monotonic(), Pace(self._report, self.save, checkpoint_every)
        if not isinstance(self.agent, EnsembleAgent):
            self._captured_agent()  # for the warning, while there is time to heed it
        held.callback(delattr, self, "_pace")  # it refers back to the run, which would keep an ended run's memory
        return None

    def timestep(self) -> dm_env.TimeStep:
        """What the agent acts on next."""
        if self._timestep is None:
            self._timestep = self.env.reset()
            if self._history:
                self._history.begin_episode(self._timestep)
        return self._timestep

    def tick(self) -> bool:
        """Report and save if it is time. Returns whether to stop."""
        return self._pace.tick(len(self.program.runs) if self.program else 1)

    def limits(self) -> tuple[float, float]:
        """The episode and the step at which the run may end, or is evaluated."""
        plan, log = self._plan, self.log
        episodes = next_logged(log.episodes) if plan.description["stop_when_solved"] else math.inf
        steps = self._evaluator.next_due(log.steps) if self._evaluator else math.inf
        return min(episodes, plan.episodes or math.inf), min(steps, plan.steps or math.inf)

    def log_chunk(self, rows: list[list[float]], info_of: Callable[[Sequence[float]], dict[str, Any]]) -> None:
        """Each row has the log's totals and the environment's. The last is of now, and the others of episodes' ends."""
        assert self.device_env
        log, before, (*ends, now), split = self.log, self.log.steps, rows, len(self.log.totals)
        for row in ends:
            episode = log.episodes + 1
            solves = log.may_be_solved and log.is_solved(info_of(row[split:]), episode)
            if solves or is_logged(episode) or row is ends[-1]:
                log.take_totals(row[:split])
                self.device_env.info = info_of(row[split:])
                self._end_episode()
            else:
                log.pass_episode(row[split - 1])
                self._returns.add(episode, int(row[1]), row[split - 1])
        log.take_totals(now[:split])
        self.device_env.info = info_of(now[split:])
        if log.steps > before:
            self._evaluate()

    def log_step(self, action: int, new_timestep: dm_env.TimeStep) -> None:
        self.log.add_step(reward := scored_reward(self.env, new_timestep, self._task.wrapped_returns))
        if self.log.steps >= self._next_look:  # what changes and comes back, as a position does, is no constant
            self._next_look = 2 * self.log.steps
            self._task.drop_changed(self.env)
        if self._cast:
            self._cast(np.asarray(new_timestep.observation))
        if self._history:
            self._history.add(int(action), new_timestep, reward)
        self._timestep = None if new_timestep.last() else new_timestep
        if self._timestep is None:
            self._end_episode()
        elif self._may_be_endless and self.log.steps_into_episode >= ENDLESS_STEPS:
            self._may_be_endless = False
            cure = TIME_LIMIT_CURE + ("" if self._plan.steps else ", or end the run by --steps")
            warn(PerformanceWarning, f"an episode has passed {ENDLESS_STEPS:,} steps, and may never end: {cure}")
        if self._evaluator and self.log.steps == _STEPS_BEFORE_A_TRIAL:
            self._evaluator.rewind(self._env_state(), self.log.steps)
        evaluation = self._evaluate()
        if self._callbacks:
            log = self.log
            ended = log.latest["episode_return"] if new_timestep.last() else None
            step = TrainingStep(self.agent, log.steps, log.episodes, action, new_timestep, ended, evaluation)
            answers = [callback(step) for callback in self._callbacks]
            # Not any true value: a lambda that writes to a file returns a count.
            self._is_called_off = any(answer is True or answer is np.True_ for answer in answers)

    def _evaluate(self) -> float | None:
        evaluator, steps = self._evaluator, self.log.steps
        if not (evaluator and evaluator.is_due(steps)):
            return None
        if self.program:
            self.agent.restore_state(self.program.agent_state(self))
        wrappers = capture_wrappers(self.env)
        run = self._env_state() | wrappers
        if (mean := evaluator.evaluate(self.agent, run, steps, throttled(self._report))) is not None:
            self._board.add({"charts/greedy_return": mean}, steps)
            if evaluator.best == evaluator.rows[-1] and (agent := self._captured_agent()):
                if not self._folder.checkpoint.exists():  # it tells which task the best agent is for
                    self.save()
                agent = for_playing(agent) if isinstance(self.agent, EnsembleAgent) else agent
                best = {"agent": agent, "evaluation": evaluator.best, **wrappers}
                write_checkpoint(self._folder.path / BEST_NAME, best)
        return mean

    def _report(self, status: str | None = None) -> bool | None:
        return self._watch(self.log.steps if self._plan.steps else self.log.episodes, status or self._status())

    def finish(self) -> dict[str, Any]:
        """Write the results of a run that has saved."""
        if not self._resumable and (stale := self._folder.checkpoint).exists():
            stale.replace(stale.with_stem("earlier"))  # from before the state became unstorable: not the trained agent
        self._write_log()
        self._report()
        self._board.close()
        summary = self._summary()
        self._folder.finish(summary)
        return summary

    def _end_episode(self) -> None:
        log = self.log
        log.end_episode(self._read_info())
        self._returns.add(log.episodes, log.steps, log.latest["episode_return"])
        if is_logged(log.episodes) and not self.device_env:  # hundreds of runs would wait for the disk
            self._write_log()
        scalars = {
            "charts/episodic_return": log.latest["episode_return"],
            "charts/episodic_length": log.latest["episode_len"],
        }
        if self.is_finished() or log.steps >= self._next_diagnostics:
            others = len(self.program.runs) - 1 if self.program else 0
            self._next_diagnostics = log.steps + _STEPS_BETWEEN_DIAGNOSTICS + _MORE_STEPS_FOR_EACH_RUN * others
            self._metrics = self._read_metrics()
            scalars |= {"charts/SPS": self._steps_per_second(), **self._metrics}
        self._board.add(scalars, log.steps)

    def _read_metrics(self) -> dict[str, float]:
        return self.program.metrics(self) if self.program else getattr(self.agent, "metrics", dict)()

    def _read_info(self) -> dict[str, Any]:
        return self.device_env.info if self.device_env else getattr(self.env, "bsuite_info", dict)()

    def _write_log(self) -> None:
        self._returns.flush()
        for path in self._log_paths:
            write_atomically(path, self.log.to_csv())

    def is_finished(self) -> bool:
        log = self.log
        return self._is_called_off or self._plan.ends_at(log.episodes, log.steps, log.solved_at_logged)

    def save(self) -> None:
        (self._write_log if self.device_env else self._returns.flush)()
        if agent := self._captured_agent():
            run = {
                "log": self.log.state(),
                **({"batched_env": self.device_env.saved} if self.device_env else {}),
                "info": self.log.continued(self._read_info()),
                "seconds": self._seconds(),
                **({"first_agent": self._first_agent} if self._first_agent else {}),
                **({"evaluations": self._evaluator.rows} if self._evaluator else {}),
                **self._env_state(),
            }
            write_checkpoint(self._folder.checkpoint, {"agent": agent, "run": run, **capture_wrappers(self.env)})

    def _env_state(self) -> dict[str, Any]:
        """What tells the environment from others, and brings it back."""
        self._task.drop_changed(self.env)
        history = self._history.state() if self._history and not self.device_env else None
        return {"task": self._task.state(), "history": history, **self._first_wrappers}

    def _captured_agent(self) -> dict[str, Any] | None:
        """A state that cannot be stored is no reason to lose the run."""
        if self.program:
            return self.program.agent_state(self)
        try:
            return capture_agent(self.agent) if self._resumable else None
        except InputError as error:
            warn(ResumeWarning, f"the run goes on without checkpoints, since {error}")
            self._resumable = False
            return None

    def _resume(self, path: Path) -> tuple[dict[str, Any], list[tuple[int, float]]]:
        """Returns the `bsuite_info()` that the run goes on from, and the episodes that were replayed."""
        log, checkpoint = self.log, read_for(self.agent, path)
        check_agent(self.agent, checkpoint, path)
        saved = checkpoint["run"]
        log.restore(saved["log"])
        if self._evaluator:
            self._evaluator.rows = saved.get("evaluations", [])
        for unit, done, asked in ("episode", log.episodes, self._plan.episodes), ("step", log.steps, self._plan.steps):
            if asked and done > asked:
                raise FolderError(f"{path} is already at {unit} {done}: ask for at least that many {unit}s")
        self._resumed_from_step, self._earlier_seconds = log.steps, saved["seconds"]
        self._first_agent = saved.get("first_agent")
        if "first_wrappers" in saved:
            self._first_wrappers = {"first_wrappers": saved["first_wrappers"]}
        # A run's environment stays where it began if it can, since the two kinds draw other random numbers.
        on_device = self._fits_device and "batched_env" in saved
        self.device_env = DeviceEnv(saved["batched_env"], saved["info"]) if on_device else None
        try:
            resumed = saved["info"], self._replay(saved) if log.steps and not on_device else []
        except NotRepeatableError as cause:
            message = f"the environment cannot be restored ({cause}): the run resumes at step {log.steps} with a new "
            dropped = ". The agent keeps the unfinished one's steps, but the returns and bsuite's totals leave it out"
            warn(ResumeWarning, f"{message}episode{dropped if log.steps_into_episode else ''}")
            log.drop_episode()
            restore_wrappers(self.env, checkpoint)
            resumed = log.latest, []
        restore_agent(self.agent, checkpoint, path)  # last, so that a refusal leaves it as it was
        record = TaskRecord.of(saved)
        constants = attribute_marks(self.env, record.constants) if "task" in saved else self._task.constants
        self._task = replace(record, constants=constants)
        return resumed

    def _replay(self, saved: dict[str, Any]) -> list[tuple[int, float]]:
        """Bring the environment to where the run's was. Returns each finished episode's last step and return."""

        def show(episode: int) -> None:
            if self._report(f"restoring the environment, at episode {episode}"):
                raise KeyboardInterrupt

        if "batched_env" in saved:  # the host's is as new, so its history begins here
            raise NotRepeatableError("it stepped on the device, and now steps on the host")
        self._history = None  # for good, if the replay fails
        self._history, self._timestep, episodes = replay(self.env, saved, throttled(show))
        return episodes

    def _seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._start

    def _steps_per_second(self) -> float:
        return self.log.steps / max(self._seconds(), 1e-9)

    def _status(self) -> str:
        log, metrics = self.log, self._metrics
        parts = [f"return {log.mean_return_last_100:.3f}"] if log.episodes else []
        if self._evaluator and self._evaluator.rows:
            parts.append(f"greedy {self._evaluator.rows[-1][1]:.3f}")
        parts.append(f"{self._steps_per_second():.0f} steps/s")
        if "smc/ess" in metrics:
            parts.append(f"ESS {metrics['smc/ess']:.1f}")
        if log.solved_at is not None:
            parts.append(f"solved at {log.solved_at}")
        return ", ".join(parts)

    def _summary(self) -> dict[str, Any]:
        log, metrics = self.log, self._read_metrics()
        counts = "resamplings", "particles_replaced", "stage_limit_hits"
        return {
            "episodes": log.episodes,
            "steps": log.steps,
            "seconds": self._seconds(),
            "mean_return_last_100": log.mean_return_last_100,
            "solved_at": log.solved_at,
            "solved_at_logged": log.solved_at_logged,
            "resumed_from_step": self._resumed_from_step,
            **((isinstance(self.agent, SMCDQN) and self.agent.conversion) or {}),
            **(self._evaluator.summary() if self._evaluator else {}),
            **{count: int(metrics[f"smc/{count}"]) for count in counts if f"smc/{count}" in metrics},
        }


def _fits_program(agent: Agent) -> bool:
    """A program calls none of the agent's code, so that must be ours, as must the network, prior and likelihood."""
    if type(agent) not in (BootDQN, DQN, SMCDQN) or vars(agent).keys() & {"select_action", "update"}:
        return False
    made = agent.made_with()
    is_ours = not (agent.own_update() or own_parts(made["config"]))
    is_stated = is_ours and can_batch(agent.config, math.prod(made["observation_shape"]))
    return is_stated and agent.backend == "torch" and agent.device.type in ("cpu", "cuda")


def _can_replay(agent: Agent, env: dm_env.Environment) -> bool:
    """Other people's agents may take continuous actions, or nested observations."""
    if isinstance(agent, EnsembleAgent):
        return True
    observation, action = (getattr(env, spec, lambda: None)() for spec in ("observation_spec", "action_spec"))
    is_numeric = isinstance(observation, specs.Array) and observation.dtype.kind in "biuf"
    return is_numeric and isinstance(action, specs.DiscreteArray)
