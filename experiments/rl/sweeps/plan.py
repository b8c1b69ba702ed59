"""A sweep's jobs: their folders, their order, and what must hold before any starts."""

import math
import re
import shlex
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bsuite import sweep

from ....envs.bsuite.settings import experiment_of, is_bsuite_name, is_published_task, pixels_of, with_pixels
from ....envs.loading import check
from ....support.errors import FolderError, InputError
from ....support.json_file import first_difference
from ...runner.folder import RunFolder
from ..runs.episode_log import log_name
from ..runs.plan import folder_name, read_config, settings_today
from ..runs.run_spec import RunSpec, usual_episodes
from .job import Job

# Rough steps in an episode, by the first word of an experiment's name. They only order the runs and time the sweep.
_EPISODE_STEPS = {"bandit": 1, "mnist": 4, "catch": 9, "discounting": 100, "mountain": 300, "cartpole": 700}
_GYMNASIUM_EPISODE_STEPS = 200


def plan_jobs(specs: Sequence[RunSpec], label: str | None, out: Path) -> list[Job]:
    """Longest first. The order depends on the settings alone, so shards agree on it."""
    if any(pixels_of(spec.env, spec.env_args) for spec in specs):  # or else each target takes or refuses the argument
        specs = [replace(s, env_args=with_pixels(s.env_args, pixels_of(s.env, s.env_args))) for s in specs]
    settings = {
        name: check(name, seed=spec.env_seed, args=spec.env_args, wrappers=spec.env_wrappers)
        for name, spec in {spec.env: spec for spec in specs}.items()
    }
    jobs = {(job := _job(spec, label, out, settings[spec.env])).folder.path: job for spec in specs}
    if len(jobs) < len(specs):
        raise InputError("two runs would share a folder: sweep their agents or targets one at a time, with --label")
    return sorted(jobs.values(), key=lambda job: (-job.cost, job.title))


def check_folders(jobs: Sequence[Job]) -> None:
    """An agent's folder is scored as one agent, so all its runs need the same settings, whatever their targets."""
    for agent_folder, job in {job.agent_folder: job for job in jobs}.items():
        other, own = _first_config(agent_folder), {"agent_config": job.spec.agent_description()["agent_config"]}
        if other and (difference := first_difference({"agent_config": settings_today(read_config(other))}, own)):
            raise FolderError(
                f"{agent_folder} holds different settings ({difference}): add --label, choose another --out, or go on "
                f"with this agent alone, by --config {shlex.quote(str(other))} in place of --agents and their flags"
            )
    _check_pixels(jobs)
    for job in jobs:
        if job.log_copy and job.log_copy.exists() and not job.folder.config.exists():
            raise FolderError(f"{job.log_copy} exists, and may be another run's: move it, or choose another --out")


def _first_config(agent_folder: Path) -> Path | None:
    """Of the lowest seed, from which a sweep that is given this config counts up."""
    seeds = sorted(agent_folder.glob("seed*"), key=lambda path: (len(path.name), path.name))
    return next((config for seed in seeds for config in seed.glob("*/config.json")), None)


def _check_pixels(jobs: Sequence[Job]) -> None:
    """Signed and unsigned runs have the same ids, and so would share scores and file names."""
    held: dict[Path, set[str]] = {}
    for job in jobs:
        if job.log_copy and (pixels := pixels_of(job.spec.env, job.spec.env_args)):
            if (folder := job.agent_folder) not in held:
                held[folder] = _stored_pixels(folder)
            held[folder].add(pixels)
            if len(held[folder]) > 1:
                other = min(held[folder] - {pixels})
                raise FolderError(
                    f"{folder} would mix MNIST runs with {other} and {pixels} pixels: "
                    f"give --env-arg pixels={other}, add --label, or choose another --out"
                )


def _stored_pixels(agent_folder: Path) -> set[str]:
    configs = map(read_config, agent_folder.glob("seed*/mnist*/config.json"))
    tasks = ((config.get("env", ""), config.get("env_args", {})) for config in configs)
    return {pixels for task in tasks if is_published_task(*task) and (pixels := pixels_of(*task))}


def _job(spec: RunSpec, label: str | None, out: Path, env_settings: dict[str, Any] | None) -> Job:
    agent = spec.agent_description()["agent"]
    seed_folder = out / "_".join(filter(None, [folder_name(agent), label, spec.grid_label])) / f"seed{spec.seed}"
    steps, log_copy = _GYMNASIUM_EPISODE_STEPS, None
    if is_bsuite_name(spec.env):
        experiment = experiment_of(spec.env)
        steps = _episode_steps(experiment, {**sweep.SETTINGS.get(spec.env, {}), **spec.env_args})
        log_copy = seed_folder / log_name(spec.env) if is_published_task(spec.env, spec.env_args) else None
    episodes = spec.episodes or (None if spec.steps else usual_episodes(spec.env))
    run_steps = min((episodes or math.inf) * steps, spec.steps or math.inf)
    # The arguments keep sizes of one experiment apart. A published id has one CSV, and so one folder.
    arguments = "" if log_copy else "".join(f"_{key}={value}" for key, value in sorted(spec.env_args.items()))
    name = folder_name(spec.env) + re.sub(r"[^\w.=-]", "", arguments)[:100]
    if spec.env_wrappers:  # the checksum stands for their modules and keywords
        classes = "".join(f"_{re.split('[:(]', each)[1]}" for each in spec.env_wrappers)
        name += f"{classes[:60]}_{zlib.crc32(' '.join(spec.env_wrappers).encode()):08x}"
    return Job(replace(spec, episodes=episodes), RunFolder(seed_folder / name), log_copy, run_steps, env_settings)


def _episode_steps(experiment: str, settings: dict[str, Any]) -> int:
    for key in ("size", "memory_length", "chain_length"):
        if key in settings:
            return int(settings[key])
    return _EPISODE_STEPS.get(experiment.partition("_")[0], 20 if experiment.startswith("umbrella") else 3)
