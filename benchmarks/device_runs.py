"""Runs as the program that a sweep makes of them, with their folders and logs."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from ensembayes.agents.config import EnsembleConfig
from ensembayes.experiments.rl.runs.programs import Program, make_program
from ensembayes.experiments.rl.runs.run_spec import RunSpec
from ensembayes.experiments.rl.runs.training import build_run
from ensembayes.experiments.rl.sweeps.batch import JobOutcome, _allow_open_files, plan_batches
from ensembayes.experiments.rl.sweeps.plan import plan_jobs
from ensembayes.experiments.runner.folder import RunFolder


def run_spec(
    config: EnsembleConfig, env: str, seed: int, device: str, steps: int | None = None, data_dir: Path | None = None
) -> RunSpec:
    task = {"env": env, "env_args": {}, "env_seed": seed, "data_dir": data_dir}
    schedule = {"episodes": None, "steps": steps, "stop_when_solved": False, "checkpoint_every": 3600}
    return RunSpec(**task, **schedule, agent_config=config, seed=seed, device=device, backend="torch")


@contextmanager
def program_of(specs: Sequence[RunSpec]) -> Iterator[Program]:
    _allow_open_files(4 * len(specs) + 256)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as held:
        runs = []
        for index, spec in enumerate(specs):
            runs.append(build_run(spec, spec.build_env(), RunFolder(Path(scratch, str(index))), lambda *_: None))
            runs[-1].open(held, spec.checkpoint_every)
        program = make_program(runs)
        held.callback(program.close)
        yield program


class _Timed(BaseException):
    """Leaves a batch without saving its runs."""


def steps_a_second(specs: Sequence[RunSpec], warm_up: int, seconds: float) -> tuple[float, str]:
    """Of the first batch of the runs, by the progress that a sweep's worker reports once each is past `warm_up`."""

    def report(index: int, steps: int | str | JobOutcome) -> bool:
        if isinstance(steps, JobOutcome):
            raise _Timed(steps.traceback or steps.error)
        if isinstance(steps, int) and steps > warm_up:
            last[index] = np.array([time.perf_counter(), steps])
            if len(last) == runs:
                first.setdefault(index, last[index])
            if len(first) == runs and all(last[each][0] > first[each][0] + seconds for each in (index, 0)):
                raise _Timed
        return False

    first, last, start = {}, {}, time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        batch = plan_batches(plan_jobs(specs, None, Path(scratch)), len(specs))[0]
        runs = len(batch.jobs)
        try:
            batch.run(report)
        except _Timed as end:
            if end.args:
                raise RuntimeError(*end.args) from None
    began, ended = (np.mean(list(each.values()), 0) for each in (first, last))
    remark = f"{runs} at once, steps {began[1]:,.0f} to {ended[1]:,.0f}, after {began[0] - start:.0f} s"
    return runs * float(np.divide(*(ended - began)[::-1])), remark
