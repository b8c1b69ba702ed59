"""Time and error of SMC and SGLD beside BlackJAX's, on one core and one network posterior.

Needs the `bench` extra. The error is against a long HMC run. Times are processor time. They include our tracing,
but not BlackJAX's compilation.
"""

import argparse
import math
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise

# Before the numerical libraries load, since they size their thread pools then.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import torch
from blackjax.smc import resampling
from torch import nn

from ensembayes.models import EnsembleMLP
from ensembayes.samplers import GaussianLikelihood, ModuleTarget, sample, smc

SIZES, GAINS = (1, 100, 10, 1), (1.0, math.sqrt(2 / 100), math.sqrt(2 / 10))
EXAMPLES, NOISE_SD = 64, 0.25
LEAPFROG_STEPS = 32
CHAINS, BATCH, SGLD_STEP, SGLD_DRAWS = 10, 32, 1e-4, 100
GRID = torch.linspace(-3, 3, 61)[:, None]

NETWORK = EnsembleMLP(SIZES, 1, gains=GAINS, weight_sd=1.0)
_generator = torch.Generator().manual_seed(0)
X = torch.randint(-1, 2, (EXAMPLES, 1), generator=_generator) + 0.25 * torch.randn(EXAMPLES, 1, generator=_generator)
Y = NETWORK(X)[0, :, 0] + NOISE_SD * torch.randn(EXAMPLES, generator=_generator)
TARGET = ModuleTarget(NETWORK, (X, Y), GaussianLikelihood(NOISE_SD))


class Gain(nn.Module):
    def __init__(self, gain: float) -> None:
        super().__init__()
        self.gain = gain

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return self.gain * values


MODULE = nn.Sequential(
    *(nn.Linear(1, 100), nn.LeakyReLU()),
    *(nn.Linear(100, 10), Gain(GAINS[1]), nn.LeakyReLU()),
    *(nn.Linear(10, 1), Gain(GAINS[2])),
)
FORMS = {"nn.Sequential": MODULE, "EnsembleMLP": NETWORK}
DATA = jnp.asarray(X.numpy()), jnp.asarray(Y.numpy())

Bands = tuple[np.ndarray, np.ndarray]
"""The function's posterior mean and sd on the grid."""


def bands(outputs: np.ndarray, weights: np.ndarray | None = None) -> Bands:
    mean = np.average(outputs, 0, weights)
    return mean, np.sqrt(np.average((outputs - mean) ** 2, 0, weights))


def error(found: Bands, reference: Bands) -> float:
    """The RMS over the grid of the Wasserstein distance between the two normals, in the reference's sds."""
    return float(
        np.sqrt(np.mean(((found[0] - reference[0]) ** 2 + (found[1] - reference[1]) ** 2) / reference[1] ** 2))
    )


def our_smc(network: nn.Module | EnsembleMLP, particles: int, seed: int, **settings: float) -> Bands:
    target = ModuleTarget(network, (X, Y), GaussianLikelihood(NOISE_SD))
    posterior = smc(target, particles=particles, seed=seed, progress=False, **settings)
    return bands(posterior.predict(GRID).outputs[..., 0].numpy(), posterior.weights.numpy())


def our_sgld(network: nn.Module | EnsembleMLP, steps: int, seed: int) -> Bands:
    target = ModuleTarget(network, (X, Y), GaussianLikelihood(NOISE_SD), batch_size=BATCH)
    length = {"burn_in": steps // 2, "draws": SGLD_DRAWS, "thin": steps // 2 // SGLD_DRAWS}
    posterior = sample(
        target, "prior", method="sgld", chains=CHAINS, step_size=SGLD_STEP, seed=seed, progress=False, **length
    )
    return bands(posterior.predict(GRID).outputs[..., 0].numpy())


def jax_network(particle: jax.Array, inputs: jax.Array) -> jax.Array:
    start = 0
    for (fan_in, fan_out), gain in zip(pairwise(SIZES), GAINS, strict=True):
        layer = particle[start : start + (fan_in + 1) * fan_out].reshape(fan_in + 1, fan_out)
        inputs = gain * ((jax.nn.leaky_relu(inputs) if start else inputs) @ layer[:-1] + layer[-1])
        start += layer.size
    return inputs[:, 0]


def jax_log_prior(particle: jax.Array) -> jax.Array:
    return -0.5 * jnp.sum(particle**2)


def jax_log_likelihood(particle: jax.Array, data: tuple[jax.Array, jax.Array] = DATA) -> jax.Array:
    return -0.5 * jnp.sum((jax_network(particle, data[0]) - data[1]) ** 2) / NOISE_SD**2


def jax_outputs(particles: jax.Array) -> np.ndarray:
    return np.asarray(jax.vmap(jax_network, (0, None))(particles, GRID.numpy()))


@partial(jax.jit, static_argnames="steps")
def blackjax_stage(key: jax.Array, state, step_size: jax.Array, ess_target: float, steps: int):
    """BlackJAX leaves the move to its user. This one is tuned like ours: the particles' variances, 70% acceptance."""
    settings = {"step_size": step_size[None], "inverse_mass_matrix": state.particles.var(0)[None]}
    move = partial(blackjax.hmc.build_kernel(), num_integration_steps=LEAPFROG_STEPS)
    algorithm = blackjax.adaptive_tempered_smc(
        jax_log_prior, jax_log_likelihood, move, blackjax.hmc.init, settings, resampling.systematic, ess_target,
        num_mcmc_steps=steps,
    )  # fmt: skip
    state, report = algorithm.step(key, state)
    return state, step_size * jnp.exp(report.update_info.acceptance_rate.mean() - 0.7)


def blackjax_smc(particles: int, ess_target: float, steps: int, seed: int) -> Bands:
    key, step_size = jax.random.key(seed), jnp.float32(0.1)
    state = blackjax.adaptive_tempered_smc.init(jnp.asarray(TARGET.prior_draws(particles, seed=seed).numpy()))
    while state.tempering_param < 1:
        key, stage_key = jax.random.split(key)
        state, step_size = blackjax_stage(stage_key, state, step_size, ess_target, steps)
    return bands(jax_outputs(state.particles), np.asarray(state.weights))


@partial(jax.jit, static_argnames="steps")
def blackjax_chains(key: jax.Array, particles: jax.Array, steps: int) -> jax.Array:
    """The whole run is one compiled loop, over all chains, with shuffled epochs as in ours."""
    algorithm = blackjax.sgld(
        jax.grad(
            lambda particle, batch: jax_log_prior(particle) + EXAMPLES / BATCH * jax_log_likelihood(particle, batch)
        )
    )

    def step(particles: jax.Array, keys_and_rows: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        keys, rows = keys_and_rows
        batch = DATA[0][rows], DATA[1][rows]
        return jax.vmap(algorithm.step, (0, 0, None, None))(keys, particles, batch, SGLD_STEP), None

    def stretch(particles: jax.Array, keys_and_rows: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        particles = jax.lax.scan(step, particles, keys_and_rows)[0]
        return particles, particles

    noise_key, order_key = jax.random.split(key)
    epochs = jnp.tile(jnp.arange(EXAMPLES), (steps * BATCH // EXAMPLES, 1))
    rows = jax.random.permutation(order_key, epochs, 1, independent=True).reshape(2 * SGLD_DRAWS, -1, BATCH)
    keys = jax.random.split(noise_key, (*rows.shape[:2], CHAINS))
    return jax.lax.scan(stretch, particles, (keys, rows))[1][SGLD_DRAWS:].reshape(-1, particles.shape[1])


def blackjax_sgld(steps: int, seed: int) -> Bands:
    start = jnp.asarray(TARGET.prior_draws(CHAINS, seed=seed).numpy())
    return bands(jax_outputs(blackjax_chains(jax.random.key(seed), start, steps)))


def reference_bands(burn_in: int, draws: int) -> Bands:
    particles = TARGET.prior_draws(5)
    theirs = jax.vmap(jax_log_likelihood)(particles.numpy()) - EXAMPLES * math.log(NOISE_SD * math.sqrt(2 * math.pi))
    np.testing.assert_allclose(TARGET.log_likelihood(particles), theirs, rtol=1e-4)
    prediction = sample(TARGET, "prior", chains=8, burn_in=burn_in, draws=draws).predict(GRID)
    outputs = prediction.outputs[..., 0].numpy()
    halves = error(*map(bands, np.split(outputs, 2)))
    print(f"Reference: R-hat {prediction.r_hat().max():.3f}, ESS {prediction.ess().min():.0f}, error {halves / 2:.3f}")
    return bands(outputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102, 103, 104])
    parser.add_argument("--reference-draws", type=int, default=600)
    parser.add_argument("--reference-burn-in", type=int, default=200)
    parser.add_argument("--particles", type=int, default=100)
    parser.add_argument("--sgld-steps", type=int, nargs="+", default=[4000, 40_000], help="multiples of 200")
    options = parser.parse_args()
    reference = reference_bands(options.reference_burn_in, options.reference_draws)

    rows: dict[str, dict[str, Callable[[int], Bands]]] = {}
    for ess_target, steps in (0.5, 1), (0.5, 4), (0.9, 2):
        rows[f"SMC, ESS target {ess_target}, {steps} trajectories a stage"] = {
            **{
                name: partial(our_smc, form, options.particles, ess_target=ess_target, steps=steps)
                for name, form in FORMS.items()
            },
            "BlackJAX": partial(blackjax_smc, options.particles, ess_target, steps),
        }
    for steps in options.sgld_steps:
        ours = {name: partial(our_sgld, form, steps) for name, form in FORMS.items()}
        rows[f"SGLD, {steps:,} steps"] = ours | {"BlackJAX": partial(blackjax_sgld, steps)}
    rows["SMC, defaults"] = {name: partial(our_smc, form, options.particles) for name, form in FORMS.items()}

    for name, runners in rows.items():
        results: dict[str, list[tuple[float, float]]] = {library: [] for library in runners}
        for run in runners.values() if "BlackJAX" in runners else ():
            run(0)  # compiles
        for seed in options.seeds:
            for library, run in runners.items():
                start = time.process_time()
                found = run(seed)
                results[library].append((time.process_time() - start, error(found, reference)))
        for library, measured in results.items():
            seconds, errors = zip(*measured, strict=True)
            spread = statistics.stdev(errors) / math.sqrt(len(errors)) if len(errors) > 1 else math.nan
            print(
                f"{name}, {library}: {statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f}), "
                f"error {statistics.fmean(errors):.3f} ± {spread:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
