"""Check every command on a GPU, and time sweeps of many runs there. It stops starting work after eight minutes.

With `--device cpu` it rehearses the same steps on the torch back end. bsuite's agent needs the `bench` extra.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads
os.environ["JAX_PLATFORMS"] = "cpu"

import numpy as np
import torch
from timing import milliseconds_per_step, new_player, summarise

from ensembayes.agents import BootDQN, TabularSMCDQN
from ensembayes.agents.cohorts import make_cohort
from ensembayes.envs import load
from ensembayes.experiments.cli import main
from ensembayes.support.devices import check_device

ROOT = Path(__file__).parents[1]
SECONDS, WARM_UP, ROUNDS = 480, 140, 3


def cohort_steps(agent_class: type, env_id: str, runs: int, device: str) -> Iterator[None]:
    """Each `next` is a whole step of every run."""
    envs = [load(env_id, seed=seed) for seed in range(runs)]
    specs = envs[0].observation_spec(), envs[0].action_spec()
    cohort = make_cohort([agent_class(*specs, seed=seed, device=device, backend="torch") for seed in range(runs)])
    timesteps = {run: env.reset() for run, env in enumerate(envs)}
    while True:
        actions = cohort.select_actions(timesteps)
        steps = {run: (timesteps[run], action, envs[run].step(action)) for run, action in actions.items()}
        cohort.update(steps)
        timesteps = {run: envs[run].reset() if step[2].last() else step[2] for run, step in steps.items()}
        yield


def time_cohorts(env_id: str, runs: int, device: str, turn: int) -> None:
    reference = None
    if find_spec("haiku"):
        from jax_agents import bsuite_agent

        player = new_player(bsuite_agent, env_id, 0)
        reference = [milliseconds_per_step(player, steps) for steps in (WARM_UP, turn)][-1]
    for agent_class in BootDQN, TabularSMCDQN:
        player = cohort_steps(agent_class, env_id, runs, device)
        milliseconds_per_step(player, WARM_UP)
        times = [milliseconds_per_step(player, turn) / runs for _ in range(ROUNDS)]
        line = f"{runs} {agent_class.__name__} runs on {env_id}: {summarise([1e3 / ms for ms in times], 0)} steps/s"
        print(line + (f", {summarise([reference / ms for ms in times], 1)} times bsuite's agent" if reference else ""))


def check_commands(folder: Path, runs: int, device: str, length: int) -> None:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3))
    columns = np.column_stack([x, x[:, 0] > 0])
    np.savetxt(table := folder / "table.csv", columns, "%.4g", ",", header="a,b,c,label", comments="")
    commands = {
        "train": f"deep_sea/0 --preset tabular --episodes {length} --backend torch",
        "sweep": f"catch/0 --agents bootdqn-prior --seeds {runs} --batch-runs {runs} --episodes {2 * length} "
        "--backend torch",
        "regress": f"--data {table} --target label --hidden-sizes 8 --draws 50 --burn-in 50 --max-leapfrog-steps 8",
        "classify": f"{table} --epochs 10",
    }
    for command, flags in commands.items():
        start = time.perf_counter()
        if main([command, *flags.split(), "--device", device, "--out", str(folder / command)]):
            raise SystemExit(f"{command} failed")
        print(f"{command} took {time.perf_counter() - start:.1f} s")
    if json.loads((folder / "classify/summary.json").read_text())["test_error"] > 0.2:
        raise SystemExit("classify did not learn")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=["catch/0", "cartpole_swingup/0", "deep_sea/20"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--runs", type=int, default=64)
    parser.add_argument("--episodes", type=int, default=30, help="of train; the sweep's runs have twice as many")
    parser.add_argument("--steps", type=int, default=100, help="in a timed round")
    options, deadline = parser.parse_args(), time.monotonic() + SECONDS
    try:
        on_gpu = check_device(options.device).type == "cuda"
    except ValueError as error:
        parser.error(str(error))
    if on_gpu:
        print(torch.cuda.get_device_name(options.device))
        subprocess.run([sys.executable, "-m", "pytest", "-q", "-n", "4", "-k", "cuda"], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as scratch:
        check_commands(Path(scratch), options.runs, options.device, options.episodes)
    for env_id in options.envs:
        if time.monotonic() > deadline:
            raise SystemExit(f"out of time before {env_id}")
        time_cohorts(env_id, options.runs, options.device, options.steps)
