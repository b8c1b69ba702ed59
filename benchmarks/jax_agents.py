"""Two BootDQN agents with priors in JAX, both with our default settings, to time ours against."""

from functools import partial
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
from bsuite.baselines.jax.boot_dqn import BootstrappedDqn

from ensembayes.agents import BootDQNConfig

CONFIG = BootDQNConfig()
OPTIMIZER = optax.adam(CONFIG.learning_rate, CONFIG.adam_beta1, CONFIG.adam_beta2)


def mlp(actions: int, observations: jax.Array) -> jax.Array:
    return hk.nets.MLP([*CONFIG.hidden_sizes, actions], activation=jax.nn.leaky_relu)(hk.Flatten()(observations))


def bsuite_agent(observation_spec: Any, action_spec: Any, seed: int) -> BootstrappedDqn:
    def network(observations: jax.Array) -> jax.Array:
        trained, prior = (mlp(action_spec.num_values, observations) for _ in range(2))
        return trained + CONFIG.prior_scale * jax.lax.stop_gradient(prior)

    return BootstrappedDqn(
        observation_spec,
        action_spec,
        network,
        num_ensemble=CONFIG.ensemble_size,
        batch_size=CONFIG.batch_size,
        discount=CONFIG.discount,
        replay_capacity=CONFIG.replay_capacity,
        min_replay_size=CONFIG.min_replay_size,
        sgd_period=CONFIG.update_period,
        target_update_period=CONFIG.target_update_period,
        optimizer=OPTIMIZER,
        mask_prob=CONFIG.mask_probability,
        noise_scale=CONFIG.reward_noise,
        seed=seed,
    )


class VmappedAgent:
    """One jitted update for all members, in place, with the prior networks kept out of the optimiser."""

    def __init__(self, observation_spec: Any, action_spec: Any, seed: int) -> None:
        network = hk.without_apply_rng(hk.transform(partial(mlp, action_spec.num_values)))
        size, self.rng = int(np.prod(observation_spec.shape)), np.random.default_rng(seed)
        initial = jax.vmap(network.init, (0, None))
        keys = jax.random.split(jax.random.key(seed), (2, CONFIG.ensemble_size))
        parameters, self.priors = (initial(each, jnp.zeros((1, size))) for each in keys)
        self.state = parameters, jax.tree.map(jnp.copy, parameters), OPTIMIZER.init(parameters), jnp.int32(0)
        # A row is the observation, the next one, the action, the reward and the discount: one transfer a step.
        self.replay, self.steps, self.member = np.zeros((CONFIG.replay_capacity, 2 * size + 3), np.float32), 0, 0

        def q_values(trained: Any, prior: Any, observations: jax.Array) -> jax.Array:
            return network.apply(trained, observations) + CONFIG.prior_scale * network.apply(prior, observations)

        def loss(trained: Any, target: Any, prior: Any, rows: jax.Array) -> jax.Array:
            actions, rewards, discounts = rows[:, -3:].T
            wanted = rewards + CONFIG.discount * discounts * q_values(target, prior, rows[:, size:-3]).max(-1)
            chosen = q_values(trained, prior, rows[:, :size])[jnp.arange(len(rows)), actions.astype(int)]
            return jnp.mean((wanted - chosen) ** 2)

        def learn(state: Any, priors: Any, rows: jax.Array) -> Any:
            trained, targets, moments, count = state
            gradients = jax.vmap(jax.grad(loss), (0, 0, 0, None))(trained, targets, priors, rows)
            changes, moments = OPTIMIZER.update(gradients, moments)
            trained, due = optax.apply_updates(trained, changes), (count + 1) % CONFIG.target_update_period == 0
            return trained, jax.tree.map(partial(jnp.where, due), trained, targets), moments, count + 1

        def act(trained: Any, priors: Any, member: int, observation: jax.Array) -> jax.Array:
            own = jax.tree.map(lambda stack: stack[member], (trained, priors))
            return q_values(*own, observation.reshape(1, -1)).argmax()

        self.learn, self.act = jax.jit(learn, donate_argnums=0), jax.jit(act)

    def select_action(self, timestep: Any) -> int:
        if timestep.first():
            self.member = int(self.rng.integers(CONFIG.ensemble_size))
        return int(self.act(self.state[0], self.priors, self.member, timestep.observation))

    def update(self, timestep: Any, action: int, new_timestep: Any) -> None:
        outcome = action, new_timestep.reward, new_timestep.discount
        row = timestep.observation.ravel(), new_timestep.observation.ravel(), outcome
        self.replay[self.steps % len(self.replay)] = np.concatenate(row)
        self.steps += 1
        if self.steps >= CONFIG.min_replay_size:
            rows = self.rng.integers(min(self.steps, len(self.replay)), size=CONFIG.batch_size)
            self.state = self.learn(self.state, self.priors, self.replay[rows])
