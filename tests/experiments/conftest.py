import subprocess
import sys
import time
from pathlib import Path

import pytest

AS_MAIN = """
import os, runpy, sys
os.chdir(folder)
os.dup2(os.open(errors, os.O_WRONLY), 2)
sys.argv = [module, *flags.split()]
runpy.run_module(module, run_name="__main__")
"""


@pytest.fixture
def wait_for():
    def wait(condition):
        """The deadline only keeps a fault from hanging the tests."""
        deadline = time.monotonic() + 180
        while not (result := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return result

    return wait


@pytest.fixture
def has_learned():
    """Whether BootDQN on a bandit is past its first updates, which may compile for longer than a signal waits."""
    return lambda out: any("\n200,200," in log.read_text() for log in Path(out).rglob("*.csv"))


@pytest.fixture
def launch(tmp_path):
    """Starts `python -m MODULE FLAGS` in the test's folder, and kills it at the end of the test."""
    processes = []

    def start(flags, module="ensembayes.experiments", **options):
        command = [sys.executable, "-m", module, *flags.split()]
        processes.append(subprocess.Popen(command, **{"cwd": tmp_path, "text": True} | options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def fork(tmp_path, tmp_path_factory, warm_workers):
    """As `launch`, without the seconds of imports, for a command that starts no workers. `errors` is its stderr."""
    processes = []

    def start(flags, module="ensembayes.experiments"):
        (errors := tmp_path_factory.mktemp("stderr") / "text").touch()
        names = {"folder": tmp_path, "errors": errors, "module": module, "flags": flags}
        processes.append(process := warm_workers.Process(target=exec, args=(AS_MAIN, names)))
        process.start()
        process.errors = errors.read_text
        return process

    yield start
    for process in processes:
        process.kill()
        process.join()


@pytest.fixture
def own_agents(tmp_path, monkeypatch):
    """The module of that name, copied into the current folder, which is the test's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "own_agents.py").write_bytes((Path(__file__).parents[1] / "fixtures/own_agents.py").read_bytes())
    yield
    sys.modules.pop("own_agents", None)


@pytest.fixture
def no_workers(monkeypatch):
    """A sweep does its runs in this process."""

    def run_here(batches, workers, progress, stop, gpus):
        for batch in batches:
            batch.run(lambda index, message, jobs=batch.jobs: progress.note(jobs[index], message))

    monkeypatch.setattr("ensembayes.experiments.rl.sweeps.execution.run_locally", run_here)
