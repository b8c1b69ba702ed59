"""Time the whole step (act, environment, update) of our agents and of bsuite's JAX BootDQN, on one core.

Needs the `bench` extra. The agents take turns, so that a change in the machine's speed touches all of them.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

# Before the numerical libraries load, since they size their thread pools then.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import haiku as hk
import jax
import optax
from bsuite.baselines.jax.boot_dqn import BootstrappedDqn

from ensembayes.agents import SMCDQN, BootDQN, BootDQNConfig
from ensembayes.envs import load


def bsuite_agent(observation_spec: Any, action_spec: Any, seed: int) -> BootstrappedDqn:
    """bsuite's agent with our BootDQN's default settings."""
    config = BootDQNConfig()

    def network(observations: jax.Array) -> jax.Array:
        sizes = [*config.hidden_sizes, action_spec.num_values]
        trained, prior = (hk.nets.MLP(sizes, activation=jax.nn.leaky_relu) for _ in range(2))
        flat = hk.Flatten()(observations)
        return trained(flat) + config.prior_scale * jax.lax.stop_gradient(prior(flat))

    return BootstrappedDqn(
        observation_spec,
        action_spec,
        network,
        num_ensemble=config.ensemble_size,
        batch_size=config.batch_size,
        discount=config.discount,
        replay_capacity=config.replay_capacity,
        min_replay_size=config.min_replay_size,
        sgd_period=config.update_period,
        target_update_period=config.target_update_period,
        optimizer=optax.adam(config.learning_rate, config.adam_beta1, config.adam_beta2),
        mask_prob=config.mask_probability,
        noise_scale=config.reward_noise,
        seed=seed,
    )


def play(make_agent: Callable[..., Any], env_id: str, seed: int) -> Iterator[None]:
    """Each `next` is one whole step."""
    env = load(env_id, seed=seed)
    agent = make_agent(env.observation_spec(), env.action_spec(), seed=seed)
    while True:
        timestep = env.reset()
        while not timestep.last():
            action = agent.select_action(timestep)
            new_timestep = env.step(action)
            agent.update(timestep, action, new_timestep)
            timestep = new_timestep
            yield


def milliseconds_per_step(player: Iterator[None], steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        next(player)
    jax.block_until_ready(jax.live_arrays())
    return (time.perf_counter() - start) / steps * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=["catch/0", "cartpole_swingup/0", "deep_sea/20"])
    parser.add_argument("--warm-up", type=int, default=2000, help="untimed steps, for compiling and filling replay")
    parser.add_argument("--steps", type=int, default=500, help="steps in a round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    agents = {"bsuite JAX BootDQN+prior": bsuite_agent, "BootDQN+prior": BootDQN, "SMC-DQN": SMCDQN}
    print(
        "| Environment | Agent | ms a step: median (range) | Times bsuite's speed: median (range) |\n|---|---|---|---|"
    )
    for env_id in options.envs:
        players = [play(make_agent, env_id, options.seed) for make_agent in agents.values()]
        for player in players:
            milliseconds_per_step(player, options.warm_up)
        rounds = [[milliseconds_per_step(player, options.steps) for player in players] for _ in range(options.rounds)]
        for index, name in enumerate(agents):
            times, ratios = [row[index] for row in rounds], [row[0] / row[index] for row in rounds]
            print(f"| `{env_id}` | {name} | {summarise(times, 2)} | {summarise(ratios, 1)} |", flush=True)


def summarise(values: list[float], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


if __name__ == "__main__":
    main()
