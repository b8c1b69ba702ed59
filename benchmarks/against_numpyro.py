"""`sample` with its defaults beside NumPyro's NUTS, on five posteriors of posteriordb and two simulated ones.

The file is JSON: for each posterior's name, its "data", and under "mean_and_sd" the two for each parameter, by Stan's
name. NumPyro, from the `bench` extra, runs 4 chains of 500 + 500 in turn and in float64, from its own random starts.
Our compiling is the tracing of the model; our Numba kernels, which all models share, are loaded beforehand.

`hierarchical` is a logistic regression on 2,000 rows in 40 groups, and `state_space` a stochastic volatility model of
300 latents.
"""

import argparse
import json
import time
import warnings
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from posteriordb_models import MODELS, numpyro_model, simulated

from ensembayes.samplers import sample
from ensembayes.samplers.compiler import compiled
from ensembayes.samplers.factors import Product
from ensembayes.samplers.posteriors.diagnostics import effective_sample_size, r_hat


def ours(name, data, seed, draws, compile=True):
    """The draws, the gradients, divergences, and the seconds of running and compiling."""
    log_density, start, constraints = MODELS[name]({key: torch.tensor(value).float() for key, value in data.items()})
    rows, tracing, trace, evaluate = [], [], compiled.trace, Product.density_and_gradient

    def timed(*arguments):
        started = time.process_time()
        result = trace(*arguments)
        tracing.append(time.process_time() - started)
        return result

    def counted(target, particles, out):
        rows.append(particles.shape[0])
        return evaluate(target, particles, out)

    options = {"draws": draws, "burn_in": draws, "seed": seed, "progress": False, "compile": compile}
    with patch.object(compiled, "trace", timed), patch.object(Product, "density_and_gradient", counted):
        started = time.process_time()
        posterior = sample(log_density, start, constraints=constraints, **options)
        seconds = time.process_time() - started - sum(tracing)
    return posterior.arrays(), sum(rows), posterior.divergences, seconds, sum(tracing)


def numpyro(name, data, seed, draws, dense=False):
    import jax
    from numpyro.infer import MCMC, NUTS

    def chain(key):
        model = partial(numpyro_model, name, {key: np.array(value, float) for key, value in data.items()})
        run = MCMC(NUTS(model, dense_mass=dense), num_warmup=draws, num_samples=draws, progress_bar=False)
        run.warmup(key, extra_fields=["num_steps"], collect_warmup=True)
        warm_up = run.get_extra_fields()["num_steps"].sum()
        run.run(run.post_warmup_state.rng_key, extra_fields=["num_steps"])
        return run.get_samples(), warm_up, *(run.get_extra_fields()[each].sum() for each in ("num_steps", "diverging"))

    jax.config.update("jax_enable_x64", True)
    keys = jax.random.split(jax.random.key(seed), 4)
    if (name, dense) not in COMPILED:
        started = time.process_time()
        COMPILED[name, dense] = (
            jax.jit(partial(jax.lax.map, chain)).lower(keys).compile(),
            time.process_time() - started,
        )
    (function, compiling), started = COMPILED[name, dense], time.process_time()
    found, warm_up, steps, diverging = jax.tree.map(np.array, function(keys))
    return found, (steps + warm_up).sum(), diverging.sum(), time.process_time() - started, compiling


COMPILED = {}
SAMPLERS = {
    "ours": ours,
    "uncompiled": partial(ours, compile=False),
    "numpyro": numpyro,
    "numpyro-dense": partial(numpyro, dense=True),
}


def figures(sampler, name, posterior, seed, draws):
    found, gradients, divergences, seconds, compiling = SAMPLERS[sampler](name, posterior["data"], seed, draws)
    if reference := posterior.get("mean_and_sd"):
        if "z" in found:
            found["theta"] = found["mu"][..., None] + found["tau"][..., None] * found["z"]
        for key, values in list(found.items()):
            found |= {f"{key}[{i + 1}]": values[..., i] for i in range(values.shape[-1] * (values.ndim == 3))}
        kept = torch.tensor(np.stack([found[key] for key in reference], -1)).double()
        mean, sd = torch.tensor(list(reference.values()), dtype=torch.float64).T
        errors = ((kept.mean((0, 1)) - mean) / sd).abs().max(), 100 * (kept.std((0, 1)) / sd - 1).abs().max()
    else:
        kept, errors = torch.tensor(np.concatenate([np.atleast_3d(each) for each in found.values()], -1)), [np.nan] * 2
    ess = float(effective_sample_size(kept).min())
    return ess / (seconds + compiling), ess / seconds, 1000 * ess / gradients, *errors, r_hat(kept).max(), divergences


def _rounded(values):
    return (float(f"{value:.3g}") for value in (np.median(values), values.min(), values.max()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=["ours", "numpyro", "numpyro-dense"])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(100, 105))
    parser.add_argument("--draws", type=int, default=500, help="and as many steps of warm-up")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the table has what they would say
    print("| Posterior | Sampler | ESS a second | Without compiling | ESS for 1,000 gradients | Mean's error, in sds "
          "| Sd's error, % | R-hat | Divergences |")  # fmt: skip
    posteriors = json.loads(options.file.read_text()) | simulated()
    for name in options.models:
        posterior = next(each for key, each in posteriors.items() if name in key.rpartition("-")[2])
        for sampler in options.samplers:
            if sampler == "ours":
                ours(name, posterior["data"], 0, min(options.draws, 50))
            runs = np.array([figures(sampler, name, posterior, seed, options.draws) for seed in options.seeds])
            rates = ["{:g} ({:g} to {:g})".format(*_rounded(each)) for each in runs[:, :3].T]
            worst = [f"{value:.{digits}f}" for value, digits in zip(runs[:, 3:].max(0), (3, 1, 3, 0), strict=True)]
            print("|", " | ".join([name, sampler, *rates, *worst]).replace("nan", ""), "|", flush=True)


if __name__ == "__main__":
    main()
