"""A Gymnasium environment as a seeded dm_env."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import dm_env
import gymnasium
import numpy as np
from dm_env import specs

from ...support.errors import InputError
from ...support.settings import SEED
from ..base import MAX_SEED, SeededEnvironment
from .recipe import Env, Recipe, layers_of, read_recipe, wrappers_of
from .spaces import Actions, KeepShape, Observations
from .task_rewards import noted_rewards, task_layer
from .wrapper_state import Wrappers


class GymnasiumEnvironment(SeededEnvironment):
    """Given `remake`, it rewinds to a new environment, which also clears any state that outlives a seeded reset.

    `task_reward` is the latest step's reward before the wrappers changed it.
    """

    task_reward = 0.0
    default_episodes = 1000

    def __init__(
        self,
        env: Env,
        seed: int,
        recipe: Recipe,
        remake: Callable[[], Env] | None = None,
        wrapper_names: Sequence[str] = (),
    ) -> None:
        self.seed, self.wrapper_names = seed, wrapper_names
        self.name, self.args, self.settings = recipe
        self._actions = Actions(getattr(env, "action_space", None), self.name)
        keep_shape = any(isinstance(wrapper, KeepShape) for wrapper in wrappers_of(env))
        self._observations = Observations(getattr(env, "observation_space", None), self.name, keep_shape)
        self._env, self._remake = env, remake
        self.wrappers = Wrappers(env)
        self._started = False
        self.rewind()

    def rewind(self) -> None:
        if self._started and self._remake:
            self._env.close()
            self._env = self._remake()
            self.wrappers = Wrappers(self._env)
        self._task = task_layer(self._env, len(self.wrapper_names) if self._remake else None)
        self._mask_owner: Any = next((each for each in layers_of(self._env) if hasattr(each, "action_masks")), None)
        self._env.action_space.seed(self.seed)
        self._env.observation_space.seed(self.seed)
        self._started = self._in_episode = False

    def reset(self) -> dm_env.TimeStep:
        try:
            # A seed at every reset would make all episodes start alike.
            result = self._env.reset(seed=None if self._started else self.seed)
        except gymnasium.error.DependencyNotInstalled as error:
            raise InputError(f"{self.name} cannot start: {error}") from error
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
            raise InputError(f"{self.name}'s reset gives no info, as in old Gym: return observation, info")
        self._started = self._in_episode = True
        observation, info = result
        return self._masked(dm_env.restart(self._observations.as_array(observation)), observation, info)

    def step(self, action: int) -> dm_env.TimeStep:
        if not self._in_episode:
            return self.reset()
        try:
            with noted_rewards(self._task, self._env) as own_rewards:
                observation, reward, terminated, truncated, info = self._env.step(self._actions.to_gymnasium(action))
        except ValueError as error:  # any wrapper may be the first to unpack them
            if "(expected 5, got 4)" not in str(error):
                raise
            cure = "return observation, reward, terminated, truncated, info"
            raise InputError(f"{self.name}'s step gives four values, as in old Gym: {cure}") from error
        self._in_episode = not (terminated or truncated)
        self.task_reward = reward = self._number(reward)
        # A wrapper may take several steps or none, or be there to make one finite number of the reward.
        with suppress(InputError):
            if own_rewards and math.isfinite(total := sum(map(self._number, own_rewards))):
                self.task_reward = total
        # A truncated episode keeps its discount, so that the agent still bootstraps from the last observation.
        timestep = dm_env.termination if terminated else dm_env.truncation if truncated else dm_env.transition
        return self._masked(timestep(reward, self._observations.as_array(observation)), observation, info)

    def _masked(self, timestep: dm_env.TimeStep, observation: Any, info: Any) -> dm_env.TimeStep:
        masks = [each.get("action_mask") for each in (info, observation) if isinstance(each, Mapping)]
        # A game that is over may have no answer.
        if timestep.discount != 0 and self._mask_owner is not None:
            masks.append(given() if callable(given := self._mask_owner.action_masks) else given)
        return self._actions.masked(timestep, masks)

    def _number(self, reward: Any) -> float:
        """An array, list or tensor of one number serves too."""
        try:
            return float(reward.item() if hasattr(reward, "item") else np.asarray(reward).item())
        except (RuntimeError, TypeError, ValueError):
            raise InputError(f"{self.name} gave the reward {reward!r}: make it one number") from None

    def render(self) -> Any:
        """The present frame, if the environment was made with `render_mode="rgb_array"`."""
        try:
            frame: Any = self._env.render()
        except gymnasium.error.DependencyNotInstalled as error:
            raise InputError(f"{self.name} cannot be drawn: {error}") from error
        if isinstance(frame, np.ndarray) and frame.dtype.kind == "f" and ((frame >= 0) & (frame <= 1)).all():
            frame = (255 * frame).round().astype(np.uint8)
        if not (isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.shape[2:] in ((), (3,), (4,))):
            raise InputError(f"{self.name} draws no picture: its render() must return uint8 [height, width, 3]")
        return frame

    @property
    def render_fps(self) -> float:
        return float(self._env.metadata.get("render_fps") or 10)

    @property
    def unwrapped(self) -> Env:
        return self._env.unwrapped

    def observation_spec(self) -> specs.Array:
        return self._observations.spec

    def action_spec(self) -> specs.DiscreteArray:
        return self._actions.spec

    def close(self) -> None:
        self._env.close()


def from_gymnasium(env: Env, *, seed: int = 0) -> SeededEnvironment:
    """Make a `dm_env.Environment` of a Gymnasium one with Discrete actions. `seed` goes to its first reset.

    Its observations become one flat float32 array, in which a discrete part is one-hot. Behind `KeepShape` an
    image keeps its shape. Either way, the spec's `image` has the image's first index in the flat array, and its shape.

    A `Box` gives the values that it is handed, whatever dtype it declares. A float64 or integer whose bounds are too
    close for float32 at their size, such as a minute of Unix time, counts from its lower bound. If float32 still rounds
    a number by over 1/200 of all that it has varied, the run stops with an error.

    A reward may be an array of one number. An action mask that allows nothing is ignored, and so is one of another
    length, with a warning.

    `rewind()` makes an environment from `load` anew, but only reseeds this one, so a new run begins with what its
    wrappers have learned. Unless it came straight from `gymnasium.make`, it is recorded under a name such as
    `<Corridor>`, which `load` refuses.
    """
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise InputError("the agents step one environment at a time: use gymnasium.make, not a vector environment")
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"from_gymnasium takes an instance of gymnasium.Env, not {env!r}: for an id, use load")
    return GymnasiumEnvironment(env, SEED.checked("seed", seed), read_recipe(env))


def as_dm_env(env: Any, agent: object, later: int = 0) -> Any:
    """A plain Gymnasium environment gets the agent's `seed`, or 0, plus `later`. Any other stays as it is."""
    if not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv) or isinstance(env, dm_env.Environment):
        return env
    seed = seed if isinstance(seed := getattr(agent, "seed", 0), int | np.integer) else 0
    return from_gymnasium(env, seed=(int(seed) + later) % (MAX_SEED + 1))  # type: ignore[arg-type, unused-ignore]
