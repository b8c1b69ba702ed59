"""Runs as the program that a sweep makes of them, with their folders and logs."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ensembayes.agents.config import EnsembleConfig
from ensembayes.experiments.rl.runs.programs import Program, make_program
from ensembayes.experiments.rl.runs.run_spec import RunSpec
from ensembayes.experiments.rl.runs.training import build_run
from ensembayes.experiments.rl.sweeps.batch import _allow_open_files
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


def mean_steps(program: Program) -> float:
    return sum(run.log.steps for run in program.runs) / len(program.runs)


def advance(program: Program, steps: float, seconds: float = float("inf")) -> float:
    """Until the mean run has taken `steps` in all, or the time is up. Returns a run's steps a second.

    Each chunk ends with a read, so the device has no work left.
    """
    before, start = mean_steps(program), time.perf_counter()
    program.advance()
    while mean_steps(program) < steps and time.perf_counter() < start + seconds:
        program.advance()
    return (mean_steps(program) - before) / (time.perf_counter() - start)
