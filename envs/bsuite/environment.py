"""bsuite's environments, all seeded."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import dm_env
from bsuite import sweep

from ..base import SeededEnvironment
from .mnist_data import load_mnist
from .mnist_tasks import MNIST_TASKS
from .settings import constructor, experiment_of, is_published_task, pixels_of, resolve_settings


class BsuiteEnvironment(SeededEnvironment):
    """A bsuite task. Its `settings` are its constructor's arguments, and for MNIST the data's checksum."""

    experiment: str

    def __init__(self, name: str, seed: int, args: Mapping[str, Any], data_dir: str | os.PathLike[str] | None) -> None:
        self.name, self.seed, self.settings = name, seed, resolve_settings(name, seed, args)
        self.args = {key: self.settings[key] for key in args if key in self.settings}
        self.pixels = pixels_of(name, args)
        self.experiment = experiment_of(name)
        self.bsuite_id = name if is_published_task(name, self.args) else None
        self.default_episodes = self.bsuite_num_episodes = sweep.EPISODES[f"{self.experiment}/0"]
        if self.experiment in MNIST_TASKS:
            self.digits = load_mnist(data_dir)
            self._make = partial(MNIST_TASKS[self.experiment], self.digits, **self.settings)
            # Copies of MNIST differ in their order, and a run can only go on with the one that it began with.
            self.settings["data_checksum"] = self.digits.checksum
        else:
            self._make = partial(constructor(self.experiment), **self.settings)
        self.rewind()

    def rewind(self) -> None:
        self._env = self._make()

    def reset(self) -> dm_env.TimeStep:
        return self._env.reset()

    def step(self, action: int) -> dm_env.TimeStep:
        return self._env.step(action)

    def observation_spec(self) -> Any:
        return self._env.observation_spec()

    def action_spec(self) -> Any:
        return self._env.action_spec()

    def bsuite_info(self) -> dict[str, Any]:
        return dict(self._env.bsuite_info())
