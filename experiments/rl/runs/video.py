"""An episode as an animated GIF."""

import io
from pathlib import Path
from typing import Any

import dm_env
import numpy as np
from PIL import Image

from ....envs.gymnasium.environment import GymnasiumEnvironment
from ....support.errors import InputError
from ....support.files import write_atomically

MAX_FRAMES = 1000

_SHORTEST_SIDE, _LONGEST_SIDE = 240, 640
_GRID_FRAMES_A_SECOND = 5


class Video:
    """Gymnasium draws its own frames. A bsuite task's are its observations, if those are grids."""

    def __init__(self, env: dm_env.Environment) -> None:
        self._env = env
        self.frames: list[Image.Image] = []
        self.is_cut = False
        if not isinstance(env, GymnasiumEnvironment) and np.squeeze(env.observation_spec().generate_value()).ndim != 2:
            raise InputError("this task has nothing to draw: leave out --video, or use one whose observation is a grid")

    def add(self, timestep: dm_env.TimeStep) -> None:
        self.is_cut = len(self.frames) == MAX_FRAMES
        if not self.is_cut:
            frame = Image.fromarray(self._pixels(timestep)).convert("RGB")
            if (factor := _SHORTEST_SIDE // max(frame.size)) > 1:
                frame = frame.resize((frame.width * factor, frame.height * factor), Image.Resampling.NEAREST)
            frame.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            self.frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))

    def _pixels(self, timestep: dm_env.TimeStep) -> Any:
        if isinstance(self._env, GymnasiumEnvironment):
            return self._env.render()
        grid = np.squeeze(timestep.observation)
        return (255 * np.where(grid < 0, grid + 1, grid).clip(0, 1)).astype(np.uint8)  # MNIST's bytes are signed

    def write(self, path: Path) -> None:
        rate = self._env.render_fps if isinstance(self._env, GymnasiumEnvironment) else _GRID_FRAMES_A_SECOND
        first, *rest = self.frames
        # Viewers slow down a GIF whose frames last under 20 ms.
        first.save(
            content := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=max(1000 / rate, 20), loop=0
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content.getvalue())
