"""The rewards of a task itself, beneath the wrappers that clip, shape or normalise them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from gymnasium.wrappers import NormalizeReward

from .recipe import Env, is_as_registered, layers_of


def task_layer(env: Env, added: int | None) -> Env:
    """What `gymnasium.make` gave, or else the bare environment. `added` counts the wrappers since, if that is known."""
    layers, spec = layers_of(env), env.unwrapped.spec
    if added is None:
        added = next((i for i, layer in enumerate(layers) if spec and is_as_registered(layer, spec)), len(layers) - 1)
    # A unit that drifts is no task's own, even if it is registered with the task.
    return layers[max([added, *(i + 1 for i, layer in enumerate(layers) if isinstance(layer, NormalizeReward))])]


@contextmanager
def noted_rewards(layer: Env, env: Env) -> Iterator[list[Any]]:
    """Of each step that wrappers take in the layer meanwhile. One more wrapper would change the user's stack."""
    rewards: list[Any] = []
    if layer is env:
        yield rewards
        return
    own = vars(layer).get("step")
    vars(layer)["step"] = partial(_noting, layer, own, rewards)  # unlike a closure, it follows a deep copy
    try:
        yield rewards
    finally:
        del vars(layer)["step"]
        if own is not None:
            vars(layer)["step"] = own


def _noting(layer: Env, own: Any, rewards: list[Any], *args: Any, **keywords: Any) -> Any:
    """It stands aside during the step, which may call itself for an opponent's move."""
    noting = vars(layer).pop("step")
    try:
        result = (own or layer.step)(*args, **keywords)
    finally:
        vars(layer)["step"] = noting
    rewards.append(result[1])
    return result
