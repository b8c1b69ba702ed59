"""BootDQN with priors in JAX, three ways and all with the published settings, to time ours against."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from dm_env import specs

from ensembayes.agents import BootDQNConfig

CONFIG = BootDQNConfig.paper()
OPTIMIZER = optax.adam(CONFIG.learning_rate, CONFIG.adam_beta1, CONFIG.adam_beta2)


def new_mlp(sizes: tuple[int, ...], key: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
    """As Haiku makes one."""
    shapes = zip(jax.random.split(key, len(sizes) - 1), pairwise(sizes), strict=True)
    return [(jax.random.truncated_normal(k, -2, 2, (m, n)) / m**0.5, jnp.zeros(n)) for k, (m, n) in shapes]


def mlp(layers: list[tuple[jax.Array, jax.Array]], inputs: jax.Array) -> jax.Array:
    for weights, biases in layers[:-1]:
        inputs = jax.nn.leaky_relu(inputs @ weights + biases)
    return inputs @ layers[-1][0] + layers[-1][1]


def bsuite_agent(observation_spec: Any, action_spec: Any, seed: int) -> Any:
    """Only this one needs Haiku and rlax."""
    import haiku as hk
    from bsuite.baselines.jax.boot_dqn import BootstrappedDqn

    def network(observations: jax.Array) -> jax.Array:
        sizes, inputs = [*CONFIG.hidden_sizes, action_spec.num_values], hk.Flatten()(observations)
        trained, prior = (hk.nets.MLP(sizes, activation=jax.nn.leaky_relu)(inputs) for _ in range(2))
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
        size, self.rng = int(np.prod(observation_spec.shape)), np.random.default_rng(seed)

        def begin(key: jax.Array) -> Any:
            keys = jax.random.split(key, (2, CONFIG.ensemble_size))
            parameters, priors = map(
                jax.vmap(partial(new_mlp, (size, *CONFIG.hidden_sizes, action_spec.num_values))), keys
            )
            return (parameters, jax.tree.map(jnp.copy, parameters), OPTIMIZER.init(parameters), jnp.int32(0)), priors

        self.begin, (self.state, self.priors) = begin, begin(jax.random.key(seed))
        # A row is the observation, the next one, the action, the reward and the discount: one transfer a step.
        self.replay, self.steps, self.member = np.zeros((CONFIG.replay_capacity, 2 * size + 3), np.float32), 0, 0

        def q_values(trained: Any, prior: Any, observations: jax.Array) -> jax.Array:
            return mlp(trained, observations) + CONFIG.prior_scale * mlp(prior, observations)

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


def scanned_catch(runs: int, steps: int) -> Iterator[float]:
    """`VmappedAgent` and catch as one vmapped `lax.scan`. Each `next` takes `steps`, and gives their mean return."""
    agent = VmappedAgent(specs.Array((10, 5), np.float32), specs.DiscreteArray(3), 0)

    def board(row: jax.Array, ball: jax.Array, paddle: jax.Array) -> jax.Array:
        return jnp.zeros(50).at[5 * row + ball].set(1).at[45 + paddle].set(1)

    def new_episode(key: jax.Array) -> jax.Array:
        """The ball's row and column, the paddle's column and the acting member."""
        return jax.random.randint(key, (4,), jnp.array([0, 0, 2, 0]), jnp.array([1, 5, 3, CONFIG.ensemble_size]))

    def step(priors: Any, key: jax.Array, learns: bool, carried: Any, count: jax.Array) -> Any:
        state, replay, (row, ball, paddle, member) = carried
        starting, sampling = jax.random.split(jax.random.fold_in(key, count))
        action = agent.act(state[0], priors, member, seen := board(row, ball, paddle))
        row, paddle = row + 1, jnp.clip(paddle + action - 1, 0, 4)
        reward = (last := row == 9) * (2.0 * (paddle == ball) - 1)
        transition = jnp.concatenate([seen, board(row, ball, paddle), jnp.array([action, reward, 1.0 - last])])
        replay = replay.at[count % len(replay)].set(transition)
        if learns:
            rows = jax.random.randint(sampling, (CONFIG.batch_size,), 0, jnp.minimum(count + 1, len(replay)))
            state = agent.learn(state, priors, replay[rows])
        return (state, replay, jnp.where(last, new_episode(starting), jnp.array([row, ball, paddle, member]))), reward

    @partial(jax.jit, static_argnums=0, donate_argnums=1)
    def scan(learns: bool, carried: Any, priors: Any, counts: jax.Array) -> Any:
        def one_run(carried: Any, priors: Any, key: jax.Array) -> Any:
            return jax.lax.scan(partial(step, priors, key, learns), carried, counts)

        return jax.vmap(one_run)(carried, priors, keys[0])

    keys, start = jax.random.split(jax.random.key(0), (3, runs)), CONFIG.min_replay_size
    states, priors = jax.jit(jax.vmap(agent.begin))(keys[1])
    carried = states, jnp.zeros((runs, *agent.replay.shape)), jax.vmap(new_episode)(keys[2])
    carried, _ = scan(False, carried, priors, np.arange(start))
    while True:
        carried, rewards = scan(True, carried, priors, np.arange(start, start := start + steps))
        yield 9 * float(rewards.mean())
