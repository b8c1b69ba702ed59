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
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from classification_speed import SHAPES
from device_runs import run_spec, steps_a_second
from image_replay import Squares
from timing import milliseconds_per_step, new_player, play

from ensembayes.agents import BootDQN, BootDQNConfig, SMCDQNConfig
from ensembayes.agents.batched.replay import BatchedReplay
from ensembayes.agents.config import EnsembleConfig
from ensembayes.envs import from_gymnasium
from ensembayes.envs.bsuite.mnist_data import IMAGES, LABELS
from ensembayes.experiments.classification.presets import PRESETS
from ensembayes.experiments.cli import main
from ensembayes.experiments.rl.runs import programs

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
    if not find_spec("rlax"):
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
    if not find_spec("optax"):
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


def _compile_from_the_start() -> None:
    """With the room that a replay has by the time a run is compiled, since each growth would compile it anew."""
    reserve, room = BatchedReplay.reserve, programs._STEPS_BEFORE_COMPILING
    BatchedReplay.reserve = lambda self, steps: reserve(self, steps if self.shape[1] > room else 2 * room)
    programs._STEPS_BEFORE_COMPILING = 0


def catch(name: str, config: EnsembleConfig, compiled: bool, options: Namespace, seconds: float) -> Figures:
    """As a sweep's worker runs them, logs included. A run is compiled from its start, or never."""
    if compiled:
        _compile_from_the_start()
    else:
        programs._STEPS_BEFORE_COMPILING = math.inf
    specs = [run_spec(config, "catch/0", seed, options.device, 10**5) for seed in range(options.runs)]
    yield f"{name}, {options.runs} runs of catch, total steps/s", *steps_a_second(specs, options.warm_up, options.turn)


_NETWORKS = SMCDQNConfig(landmarks=0)
bootdqn = partial(catch, "BootDQN+prior", BootDQNConfig.paper(), True)
uncompiled = partial(catch, "BootDQN+prior before it is compiled", BootDQNConfig.paper(), False)
smc = partial(catch, "SMC-DQN without cells", _NETWORKS, False)
paper = partial(catch, "SMC-DQN's paper preset", SMCDQNConfig.paper(), False)


def single(options: Namespace, seconds: float) -> Figures:
    """One run, beside the same on a core with Numba."""
    _compile_from_the_start()
    for name, config, env in (
        ("BootDQN+prior", BootDQNConfig(), "catch/0"),
        ("SMC-DQN", SMCDQNConfig(), "catch/0"),
        ("SMC-DQN without cells", _NETWORKS, "catch/0"),
    ):
        spec = run_spec(config, env, 0, options.device, 10**5)
        on_a_core = replace(spec, device="cpu", backend="numba")
        (rate, remark), (rival, _) = (steps_a_second([x], options.warm_up, options.turn / 2) for x in (spec, on_a_core))
        yield f"{name}, one run of {env}, steps/s", rate, f"{rate / rival:.2f} times a core's {rival:,.0f}; {remark}"


def cnn(options: Namespace, seconds: float) -> Figures:
    """One agent in a script, on frames of 84 × 84 × 4 bytes."""
    rates = []
    for device in options.device, "cpu":
        env, config = from_gymnasium(Squares(), seed=0), BootDQNConfig(network="cnn", min_replay_size=4)
        player = play(BootDQN(env.observation_spec(), env.action_spec(), config=config, device=device), env)
        milliseconds_per_step(player, 8)
        rates.append(1e3 / milliseconds_per_step(player, 1 + int(20 * options.turn)))
    yield "BootDQN+prior's CNN, steps/s", rates[0], f"{rates[0] / rates[1]:.2f} times a core's {rates[1]:,.0f}"


def sweep(options: Namespace, seconds: float) -> Figures:
    """The whole command, start-up and compiling included."""
    with tempfile.TemporaryDirectory() as scratch:
        _write_noise_as_mnist(Path(scratch))
        command = [sys.executable, "-c", "import sys, ensembayes.experiments.cli as cli; sys.exit(cli.main())", "sweep"]
        command += [*options.sweep, "--agents", "bootdqn-prior", "--backend", "torch", "--device", options.device]
        start = time.monotonic()
        with subprocess.Popen([*command, "--data-dir", scratch, "--out", scratch], stdout=sys.stderr) as process:
            while process.poll() is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(5)
                begun, done = (len(list(Path(scratch).rglob(name))) for name in ("config.json", "summary.json"))
                minutes, remark = (time.monotonic() - start) / 60, f"{done} of {begun} runs done"
                yield f"`sweep {' '.join(options.sweep)}` with BootDQN+prior, minutes", minutes, remark
    if process.returncode:
        raise RuntimeError(f"exit status {process.returncode}")


def _write_noise_as_mnist(folder: Path) -> None:
    """A step costs the same, and nothing is downloaded."""
    rng = np.random.default_rng(0)
    for name, array in (IMAGES, rng.integers(256, size=(1000, 28, 28))), (LABELS, rng.integers(10, size=1000)):
        header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
        (folder / name.removesuffix(".gz")).write_bytes(header + array.astype(np.uint8).tobytes())


def classify(options: Namespace, seconds: float) -> Figures:
    """The command's second run, since the first also starts CUDA, on noise. A failure is its own model's."""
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
                for out in "first", "second":
                    flags_here = [*flags.split(), "--device", options.device, "--out", f"{scratch}/{out}"]
                    status = main(["classify", f"{scratch}/noise.npz", *flags_here])
                summary = json.loads(Path(scratch, "second/summary.json").read_text()) if status == 0 else {}
                remark = f"{summary['parameters']:,} weights; {summary['steps']} steps"
                figure = summary["steps"] * batch / summary["seconds"], remark
            except Exception as error:
                figure = None, f"failed: {error!r}"
        yield measure, *figure


def work(row: str, options: Namespace, deadline: float, pipe) -> None:
    """A row's process. It leads a group, so that its children can be stopped with it."""
    os.setpgrp()
    try:
        for figure in globals()[row](options, deadline - time.time()):
            pipe.send(figure)
    except Exception as error:
        pipe.send((row, None, f"failed: {error!r}"))
        raise
