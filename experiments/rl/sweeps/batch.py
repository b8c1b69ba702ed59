"""What a worker does at one time: one run, or several as one program, or several programs side by side."""

import math
import resource
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from traceback import format_exception
from typing import TYPE_CHECKING, Any, NamedTuple

from ....agents import SMCDQNConfig
from ....support.errors import is_refusal
from ..runs.run_spec import RunSpec
from .job import Job

if TYPE_CHECKING:
    from ..runs.run import Run

MAX_BATCH_RUNS = 1024

# A batch of more is two programs, so that the host logs for one while the other steps.
_RUNS_THAT_FILL_A_GPU = 128
_OPEN_FILES_FOR_EACH_RUN, _OTHER_OPEN_FILES = 2, 256
# A population's parameters have about fifteen buffers of their size, and its activations about four.
_MOST_PARAMETERS = 2**25
_MOST_ACTIVATIONS = 2**27
_MOST_STORED_INPUTS = 2**30
_MOST_SMC_BYTES = 2**34, 2**31  # on a GPU, and on a CPU


class JobOutcome(NamedTuple):
    """`error` is one line. Unless it is a refusal, it comes with its traceback."""

    error: str | None = None
    warnings: tuple[str, ...] = ()
    traceback: str | None = None

    @classmethod
    def of(cls, error: BaseException | None, warned: Sequence[str] = ()) -> "JobOutcome":
        if error is None or isinstance(error, KeyboardInterrupt):
            return cls(None if error is None else "interrupted", tuple(warned))
        text, name = " ".join(str(error).splitlines()), type(error).__name__
        if is_refusal(error):
            return cls(text or name, tuple(warned))
        return cls(f"{name}: {text}", tuple(warned), "".join(format_exception(error)).rstrip())


Report = Callable[[int, int | str | JobOutcome], bool]
"""Takes a job's index, and its progress, a warning or its outcome. Returning True asks the batch to save and stop."""


@dataclass(frozen=True)
class Batch:
    """`programs` has a number for each job's program. `load` is its share of a worker's memory, if it can share one."""

    jobs: tuple[Job, ...]
    programs: tuple[int, ...] = (0,)
    load: float = math.inf

    def run(self, report: Report) -> None:
        """Reports an outcome for every job. No error escapes, so that the sweep goes on."""
        warned: dict[int, dict[str, None]] = {index: {} for index in range(len(self.jobs))}

        def attended(index: int) -> None:
            while caught and index in warned:
                if (warning := str(caught.pop(0).message)) not in warned[index]:
                    warned[index][warning] = None
                    report(index, warning)  # at once, since it may be that the run will never end

        def watch(index: int, done: int, _: str) -> bool:
            attended(index)
            return report(index, done)

        def ended(index: int, error: BaseException | None) -> None:
            attended(index)
            report(index, JobOutcome.of(error, list(warned.pop(index))))

        with warnings.catch_warnings(record=True) as caught, ExitStack() as environments:
            warnings.simplefilter("always", RuntimeWarning)  # or only the first run to give one would be named
            try:
                runs = {}
                for index, job in enumerate(self.jobs):
                    try:
                        runs[index] = _build(job, partial(watch, index), environments)
                        attended(index)
                    except Exception as error:
                        ended(index, error)
                self._complete(runs, attended, ended)
            except (Exception, KeyboardInterrupt) as error:
                for index in list(warned):
                    ended(index, error)

    def _complete(
        self, runs: dict[int, "Run"], attended: Callable[[int], None], ended: Callable[[int, Exception | None], None]
    ) -> None:
        checkpoint_every = self.jobs[0].spec.checkpoint_every
        if len(self.jobs) > 1:
            from ..runs.lockstep import Lockstep

            _allow_open_files(_OPEN_FILES_FOR_EACH_RUN * len(runs) + _OTHER_OPEN_FILES)
            Lockstep(runs, attended, ended).complete(self.programs, checkpoint_every)
        else:
            for index, run in runs.items():
                run.complete(checkpoint_every)
                ended(index, None)


def plan_batches(jobs: Sequence[Job], most_runs: int, fewest_batches: int = 1) -> list[Batch]:
    """Jobs of one shape and config are shared evenly among as few batches as the limits allow, in their order."""
    if most_runs == 1:
        return [Batch((job,)) for job in jobs]
    tasks = {(job.spec.env, repr(job.spec.env_args)): job.spec for job in jobs if _can_batch(job.spec)}
    shapes = {task: _shape(spec) for task, spec in tasks.items()}
    groups = defaultdict(list)
    for job in jobs:
        shape = shapes[job.spec.env, repr(job.spec.env_args)] if _can_batch(job.spec) else None
        groups[job.spec.agent_config, shape].append(job)
    batches = []
    for (config, shape), group in groups.items():
        fitting = min(most_runs, _runs_that_fit(config, shape, group) if shape else 1)
        count = math.ceil(len(group) / fitting)
        count = max(count, math.ceil(len(group) * min(fewest_batches, len(jobs)) / len(jobs)))
        edges = [len(group) * part // count for part in range(count + 1)]
        for start, stop in pairwise(edges):
            runs, on_device = stop - start, shape and shape.family
            halved = bool(on_device) and runs > _RUNS_THAT_FILL_A_GPU
            programs = tuple(place % 2 * halved for place in range(runs))
            batches.append(Batch(tuple(group[start:stop]), programs, runs / fitting if on_device else math.inf))
    return batches


def side_by_side(batches: Sequence[Batch], workers: int) -> list[Batch]:
    """Join batches, since a GPU runs one process's kernels at a time, but those of its streams together.

    A program takes about as long as its longest run. Each joins the shortest of those that have room for it.
    """
    joined: list[Batch] = []
    for batch in sorted(batches, key=_length, reverse=True):
        roomy = [each for each in joined if each.load + batch.load <= 1] if len(joined) >= workers else []
        if other := min(roomy, key=_length, default=None):
            programs = other.programs + tuple(1 + max(other.programs) + number for number in batch.programs)
            joined[joined.index(other)] = Batch(other.jobs + batch.jobs, programs, other.load + batch.load)
        else:
            joined.append(batch)
    return joined


def _length(batch: Batch) -> float:
    longest: dict[int, float] = defaultdict(float)
    for program, job in zip(batch.programs, batch.jobs, strict=True):
        longest[program] = max(longest[program], job.cost)
    return sum(longest.values())


class _Shape(NamedTuple):
    """`stored` is the size of an observation in a replay. `family` is None for an environment on the host."""

    inputs: int
    actions: int
    stored: int
    family: Hashable


def _can_batch(spec: RunSpec) -> bool:
    from ....agents.batched import can_batch

    return can_batch(spec.agent_config) and spec.device.partition(":")[0] in ("cpu", "cuda")


def _shape(spec: RunSpec) -> _Shape | None:
    """None if its runs go one by one, as when the environment fails, which they then report."""
    import torch

    from ....agents.batched import suits_observations
    from ....envs.batched import batch_key, batched
    from ....envs.bsuite.environment import BsuiteEnvironment

    try:
        with closing(spec.build_env()) as env:
            inputs, actions = math.prod(env.observation_spec().shape), int(env.action_spec().num_values)
            if isinstance(env, BsuiteEnvironment):
                return _Shape(inputs, actions, batched([env], torch.device("meta")).nonzeros, batch_key(env))
            return _Shape(inputs, actions, inputs, None) if suits_observations(env.observation_spec()) else None
    except Exception:
        return None


def _runs_that_fit(config: Any, shape: _Shape, jobs: Sequence[Job]) -> int:
    from ....agents.batched import can_batch
    from ....agents.batched.smc import run_bytes
    from ....agents.replay.memory import FRAMES

    frames = FRAMES if config.memory else 1
    sizes = frames * shape.inputs, *config.hidden_sizes, shape.actions
    width = sizes[0] if config.memory else shape.stored
    if isinstance(config, SMCDQNConfig):
        on_cpu, steps = jobs[0].spec.on_cpu, max(job.steps for job in jobs)
        fitting = _MOST_SMC_BYTES[on_cpu] / run_bytes(
            config, sizes, width, steps, not on_cpu and bool(find_spec("triton"))
        )
        return max(1, int(fitting)) if can_batch(config, shape.inputs) else 1
    parameters = config.ensemble_size * sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes))
    activations = config.ensemble_size * config.batch_size * sum(sizes)
    stored = config.replay_capacity * width
    return max(1, min(_MOST_PARAMETERS // parameters, _MOST_ACTIVATIONS // activations, _MOST_STORED_INPUTS // stored))


def _allow_open_files(count: int) -> None:
    """As far as the system lets us. A run that then cannot open its files says so."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < count:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (count if hard == resource.RLIM_INFINITY else min(count, hard), hard)
        )


def _build(job: Job, watch: Callable[[int, str], bool], environments: ExitStack) -> "Run":
    import torch

    from ..runs.training import build_run

    torch.set_num_threads(1)
    env = environments.enter_context(closing(job.spec.build_env()))
    return build_run(job.spec, env, job.folder, watch, [job.log_copy] if job.log_copy else [])
