"""The rows of `gpu.py`. Each yields figures as it gets them, so one that runs out of time leaves its best so far.

A figure is a measure, a number or None, and a remark. `seconds` is the time that the row has left.
"""

import json
import math
import os
import struct
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from classification_speed import SHAPES
from device_runs import advance, mean_steps, program_of, run_spec
from timing import milliseconds_per_step, new_player

from ensembayes.agents import BootDQNConfig
from ensembayes.envs.bsuite.mnist_data import IMAGES, LABELS
from ensembayes.experiments.classification.presets import PRESETS
from ensembayes.experiments.cli import main
from ensembayes.experiments.rl.sweeps.batch import plan_batches
from ensembayes.experiments.rl.sweeps.plan import plan_jobs
from ensembayes.experiments.rl.sweeps.targets import expand_targets

Figures = Iterator[tuple[str, float | None, str]]

_LEARNS_AFTER = 140
_NO_JAX = None, "skipped: needs the bench extra"


def tests(options: Namespace, seconds: float) -> Figures:
    workers = min(8, (os.cpu_count() or 1) // 4) if find_spec("xdist") else 0
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", "cuda", *options.tests]
    command += ["-n", str(workers)] if workers > 1 else []
    last = ""
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True) as pytest:
        for line in pytest.stdout:
            print(last := line.rstrip(), file=sys.stderr)
    if pytest.returncode:
        raise RuntimeError(last)
    yield "The CUDA tests", None, last


def bsuite(options: Namespace, seconds: float) -> Figures:
    measure = "bsuite's agent on a core, steps/s"
    if not find_spec("haiku"):
        yield measure, *_NO_JAX
        return
    os.environ["JAX_PLATFORMS"] = "cpu"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    from jax_agents import bsuite_agent

    player = new_player(bsuite_agent, "catch/0", 0)
    milliseconds_per_step(player, _LEARNS_AFTER)
    yield measure, 1e3 / milliseconds_per_step(player, math.ceil(60 * options.turn)), ""


def scan(options: Namespace, seconds: float) -> Figures:
    measure = f"{options.runs} runs of catch as one vmapped `lax.scan`, total steps/s"
    if not find_spec("haiku"):
        yield measure, *_NO_JAX
        return
    import jax
    from jax_agents import scanned_catch

    kind, _, index = options.device.partition(":")
    with jax.default_device(jax.devices(kind)[int(index or 0)]):
        chunks = scanned_catch(options.runs, _LEARNS_AFTER)
        next(chunks)
        start, returns = time.perf_counter(), [next(chunks)]
        while time.perf_counter() < start + options.turn:
            returns.append(next(chunks))
    rate = options.runs * _LEARNS_AFTER * len(returns) / (time.perf_counter() - start)
    yield measure, rate, f"last return {returns[-1]:.2f}"


def bootdqn(options: Namespace, seconds: float, compiled: bool = False) -> Figures:
    config, deadline = BootDQNConfig.paper(), time.monotonic() + seconds
    name = "BootDQN+prior with `torch.compile`" if compiled else "BootDQN+prior"
    specs = [run_spec(config, "catch/0", seed, options.device, 10**9) for seed in range(options.runs)]
    with program_of(specs) as program:
        program.learner.replay.reserve(config.replay_capacity)  # one that grows is captured, or compiled, again
        if compiled:
            for owner, method in (program, "step"), (program.learner, "update"):
                setattr(owner, method, torch.compile(getattr(owner, method), fullgraph=True, dynamic=False))
        first_chunk = time.monotonic()
        program.advance()
        first_chunk = time.monotonic() - first_chunk
        advance(program, options.warm_up, (deadline - time.monotonic()) / 2)
        start, rate = mean_steps(program), advance(program, math.inf, options.turn)
        mean_return = np.mean([run.log.mean_return_last_100 or 0 for run in program.runs])
        remark = f"steps {start:.0f} to {mean_steps(program):.0f}; return {mean_return:.2f}"
        remark += f"; compiles for {first_chunk:.0f} s" if compiled else ""
        yield f"{name}, {options.runs} runs of catch, total steps/s", options.runs * rate, remark


def sweep(options: Namespace, seconds: float) -> Figures:
    """Each batch is timed briefly, longest first, and the rest count at the median cost of a step."""
    config, deadline = BootDQNConfig(min_replay_size=1), time.monotonic() + 0.9 * seconds
    with tempfile.TemporaryDirectory() as scratch:
        _write_noise_as_mnist(folder := Path(scratch))
        ids = expand_targets(options.targets, {})
        jobs = plan_jobs([run_spec(config, env, 0, options.device, data_dir=folder) for env in ids], None, folder)
        batches = sorted(plan_batches(jobs, 512), key=lambda batch: -batch.jobs[0].cost)
        lengths, costs = [batch.jobs[0].cost for batch in batches], []
        for batch in batches:
            with program_of([replace(job.spec, episodes=None, steps=10**9) for job in batch.jobs]) as program:
                program.learner.replay.reserve(config.replay_capacity)
                program.advance()
                costs.append(1 / advance(program, 0))
            total = np.dot(costs + [np.median(costs)] * (len(batches) - len(costs)), lengths)
            remark = f"extrapolated from a chunk of {len(costs)} of its {len(batches)} batches, which take about "
            remark += f"{sum(lengths):,.0f} steps one after another on one worker"
            yield f"A sweep of {len(ids)} ids with BootDQN+prior, minutes", float(total / 60), remark
            if time.monotonic() > deadline:
                break


def _write_noise_as_mnist(folder: Path) -> None:
    """A step costs the same, and nothing is downloaded."""
    rng = np.random.default_rng(0)
    for name, array in (IMAGES, rng.integers(256, size=(1000, 28, 28))), (LABELS, rng.integers(10, size=1000)):
        header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
        (folder / name.removesuffix(".gz")).write_bytes(header + array.astype(np.uint8).tobytes())


def classify(options: Namespace, seconds: float) -> Figures:
    """The whole command, on noise of the data's shapes. A failure is its own model's."""
    rng = np.random.default_rng(0)
    for name in options.models or [name for name in SHAPES if PRESETS[name].model != "fnn"]:
        measure, batch = f"`classify --preset {name}`, examples/s", options.batch_size or PRESETS[name].batch_size
        arrays = {}
        for part, count in ("train", options.batches * batch), ("test", 10):
            arrays[f"x_{part}"] = rng.integers(256, size=(count, *SHAPES[name]), dtype=np.uint8)
            arrays[f"y_{part}"] = np.arange(count) % 10
        with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
            np.savez(f"{scratch}/noise.npz", **arrays)
            flags = f"--preset {name} --epochs 2 --burn-in 1 --thinning 1 --batch-size {batch} --width {options.width}"
            try:
                status = main(
                    ["classify", f"{scratch}/noise.npz", *flags.split(), "--device", options.device, "--out", scratch]
                )
                summary = json.loads(Path(scratch, "summary.json").read_text()) if status == 0 else {}
                remark = f"{summary['parameters']:,} weights; {summary['steps']} steps, the first included"
                figure = summary["steps"] * batch / summary["seconds"], remark
            except Exception as error:
                figure = None, f"failed: {error!r}"
        yield measure, *figure


compiled = partial(bootdqn, compiled=True)


def work(row: str, options: Namespace, deadline: float, pipe) -> None:
    """A row's process. It leads a group, so that its children can be stopped with it."""
    os.setpgrp()
    try:
        for figure in globals()[row](options, deadline - time.time()):
            pipe.send(figure)
    except Exception as error:
        pipe.send((row, None, f"failed: {error!r}"))
        raise
