"""Animate what SMC-DQN's particles believe about each square of Deep Sea, as they explore it.

The agent starts at the top left and sinks a row with each step. Only the bottom right square holds a reward, of 1.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from ensembayes.agents import SMCDQN, SMCDQNConfig
from ensembayes.envs import load
from ensembayes.experiments import train

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=12)
parser.add_argument("--episodes", type=int, default=70)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--out", type=Path, default=Path("deep-sea.gif"))
options = parser.parse_args()
size = options.size

env = load("deep_sea", seed=options.seed, args={"size": size})
config = SMCDQNConfig(landmarks=0)  # networks alone, since cells would give every particle the same estimate
agent = SMCDQN(env.observation_spec(), env.action_spec(), config=config, seed=options.seed)
squares, out_of_reach = np.eye(size * size).reshape(-1, size, size), np.triu(np.ones((size, size), bool), 1)
frames = []


def look(step):
    if step.steps % (2 * size) == 0:  # after every second episode
        values = agent.q_values(squares).max(-1)  # [particles, squares]
        mean = agent.weights @ values
        sd = np.sqrt(agent.weights @ (values - mean) ** 2)
        frames.append([np.ma.array(each.reshape(size, size), mask=out_of_reach) for each in (mean, sd)])


with tempfile.TemporaryDirectory() as folder:
    train(agent, env, episodes=options.episodes, callbacks=[look], out=folder)

figure = Figure(figsize=(6.4, 3), layout="constrained")
images = []
panels = ("The particles' mean value", "viridis"), ("Their spread (sd)", "magma")
for axis, (title, colours), grids in zip(figure.subplots(1, 2), panels, zip(*frames, strict=True), strict=True):
    images.append(axis.imshow(grids[0], colours, PowerNorm(0.5, 0, max(grid.max() for grid in grids), clip=True)))
    axis.set(title=title, xticks=[], yticks=[])
    figure.colorbar(images[-1], shrink=0.85)


def draw(index):
    figure.suptitle(f"Deep Sea {size}, episode {2 * index + 2}")
    for image, grid in zip(images, frames[index], strict=True):
        image.set_data(grid)


FuncAnimation(figure, draw, len(frames)).save(options.out, writer="pillow", fps=5, dpi=80)
print(f"The start's value is {frames[-1][0][0, 0]:.2f} ± {frames[-1][1][0, 0]:.2f}. See {options.out}")
