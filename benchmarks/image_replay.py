"""The checkpoint and the memory of a run on frames of 84 × 84 × 4 bytes. Needs Linux.

python benchmarks/image_replay.py dqn
"""

import argparse
import re
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gymnasium
import numpy as np

from ensembayes.agents import DQN, SMCDQN, BootDQN, BootDQNConfig, DQNConfig, SMCDQNConfig
from ensembayes.envs import from_gymnasium
from ensembayes.experiments import train
from ensembayes.experiments.rl.runs.run import Run

SHAPE = 84, 84, 4
# Rare updates keep the run short, and make saving a larger share of it.
AGENTS: dict[str, Any] = {
    "dqn": (DQN, DQNConfig(network="cnn", update_period=16)),
    "bootdqn-prior": (BootDQN, BootDQNConfig(network="cnn", update_period=64)),
    "smc-dqn": (SMCDQN, SMCDQNConfig(network="cnn", update_period=1000, early_updates=False)),
}


class Squares(gymnasium.Env[Any, Any]):
    """Three squares wander over a textured ground, so that no frame comes twice."""

    observation_space, action_space = gymnasium.spaces.Box(0, 255, SHAPE, np.uint8), gymnasium.spaces.Discrete(3)
    ground = np.random.default_rng(0).integers(1, 100, SHAPE, np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.time, self.corners = 0, self.np_random.integers(70, size=(3, 2))
        return self.frame(), {}

    def step(self, action: Any) -> Any:
        self.time, self.corners = self.time + 1, (self.corners + self.np_random.integers(-2, 3, (3, 2))) % 70
        return self.frame(), float(action == 0), self.time == 100, False, {}

    def frame(self) -> Any:
        frame = self.ground.copy()
        for row, column in self.corners:
            frame[row : row + 10, column : column + 10] = 255
        return frame


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", choices=AGENTS)
    parser.add_argument("--steps", type=int, default=4000)
    options, save, saving = parser.parse_args(), Run.save, []

    def timed_save(run: Run) -> None:
        start = time.process_time()
        save(run)
        saving.append(time.process_time() - start)

    (kind, config), env = AGENTS[options.agent], from_gymnasium(Squares(), seed=100)
    agent = kind(env.observation_spec(), env.action_spec(), config=config, seed=100)
    with tempfile.TemporaryDirectory() as out, patch.object(Run, "save", timed_save):
        start = time.process_time()
        train(agent, env, steps=options.steps, out=out, progress=False)
        share, size = sum(saving) / (time.process_time() - start), Path(out, "checkpoint.safetensors").stat().st_size
    print(
        f"frames {options.steps * np.prod(SHAPE) / 1e6:.0f} MB, checkpoint {size / 1e6:.0f} MB, "
        f"peak {peak_megabytes():.0f} MB, saving {share:.1%} of the processor time"
    )


if __name__ == "__main__":
    main()
