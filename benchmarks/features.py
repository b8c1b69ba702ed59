"""Every feature through the interface that users call, on a small and a large input, beside a peer or a floor.

Times are processor time on one thread. The peers are plain torch, and one that repeats a step is timed on 20 of them.
"""

import argparse
import itertools
import math
import os
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import chdir
from functools import partial
from unittest.mock import patch

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
import pandas as pd
import torch
from image_replay import Squares
from kitchen_sinks_scaling import PROBLEMS
from timing import new_player, play
from torch import nn
from torch.distributions import Bernoulli, Normal

from ensembayes import samplers
from ensembayes.agents import DQN, SMCDQN, BootDQN, BootDQNConfig, DQNConfig, SMCDQNConfig
from ensembayes.envs import from_gymnasium, load
from ensembayes.models import EnsembleMLP, KitchenSinks
from ensembayes.samplers.factors import Product

PEER_STEPS = 20


def seconds(function, *arguments, **options):
    """Of this process and its children."""
    start = time.process_time() + sum(os.times()[2:4])
    function(*arguments, **options)
    return time.process_time() + sum(os.times()[2:4]) - start


def repeated(step, count):
    step()
    return seconds(lambda: [step() for _ in range(PEER_STEPS)]) * count / PEER_STEPS


def mlp(*sizes, activation=nn.ReLU):
    layers = [layer for pair in itertools.pairwise(sizes) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def ensemble_step(sizes, members, rows, targets=False):
    """One step of RMSprop on a batch of networks. With `targets`, after a pass without gradients, as in DQN."""
    layers = [torch.randn(members, *pair).mul(0.1).requires_grad_() for pair in itertools.pairwise(sizes)]
    optimizer, inputs = torch.optim.RMSprop(layers, 1e-4), torch.randn(rows, sizes[0])

    def outputs():
        values = inputs @ layers[0]
        for layer in layers[1:]:
            values = values.relu() @ layer
        return values

    def step():
        with torch.no_grad():
            wanted = outputs() + 1 if targets else 1
        optimizer.zero_grad()
        (outputs() - wanted).square().mean().backward()
        optimizer.step()

    return step


def sampler_rows(large, scale):
    rows, steps = (20_000 if large else 200), max(1, int(500 * scale))
    x = torch.randn(rows, 6)
    y, prior = Bernoulli(logits=x.sum(1) / 2).sample(), Normal(torch.zeros(6), 1.0)

    def log_likelihood(p, x=x, y=y):
        return Bernoulli(logits=p["w"] @ x.T).log_prob(y).sum(-1)

    def log_density(p):
        return prior.log_prob(p["w"]).sum(-1) + log_likelihood(p)

    def beside_autograd(name, run, particles, share=1.0):
        """`share` is how much of the data a gradient reads on average."""
        count, leaves = itertools.count(), torch.zeros(particles, 6, requires_grad=True)

        def counted(method):
            return lambda *arguments: (next(count), method(*arguments))[1]

        methods = {name: counted(getattr(Product, name)) for name in ("gradient", "density_and_gradient")}
        with patch.multiple(Product, **methods):
            ours = seconds(run)
        peer = repeated(lambda: log_density({"w": leaves}).sum().backward(), share * next(count))
        return name, f"{rows:,} rows", ours, "autograd's gradients alone", peer

    chains = partial(samplers.sample, log_density, {"w": prior.mean}, draws=steps, burn_in=steps, progress=False)
    step_sizes = {"sgld": 0.1 / rows, "psgld": 0.1 / rows**0.5, "sghmc": 0.1 / rows**0.5}
    for method in "nuts", "hmc", "mala", "mclmc", *step_sizes:
        options = {"step_size": step_sizes[method]} if method in step_sizes else {}
        yield beside_autograd(f"`sample`, {method}", partial(chains, method=method, **options), 4)

    def online():
        run = samplers.OnlineSMC({"w": prior}, log_likelihood, **options)
        for batch in zip(x.chunk(2), y.chunk(2), strict=True):
            run.update(*batch)

    options = {"particles": 100, "progress": False} if scale == 1 else {"particles": 10, "ess_target": 0.2, "steps": 1}
    yield beside_autograd("`smc`", partial(samplers.smc, {"w": prior}, log_likelihood, **options), options["particles"])
    yield beside_autograd("`OnlineSMC`", online, options["particles"], share=0.5)


def network_rows(large, scale):
    width, steps = (1000 if large else 30), max(1, int(200 * scale))
    module, x = mlp(20, width, width, 1, activation=nn.Tanh), torch.randn(max(2, int(1000 * scale)), 20)
    size = f"{sum(part.numel() for part in module.parameters()):,} weights"
    module(x).square().mean().backward()
    peer = repeated(torch.optim.RMSprop(module.parameters(), 1e-6).step, steps)
    for kind in samplers.SGLD, samplers.PSGLD, samplers.SGHMC:
        step = kind(module.parameters(), lr=1e-6, num_data=len(x)).step
        yield f"`{kind.__name__}.step`", size, repeated(step, steps), "torch's RMSprop", peer

    target, draws = samplers.ModuleTarget(module, (x[:8], x[:8, 0]), samplers.GaussianLikelihood()), max(1, steps // 8)
    posterior = samplers.sample(target, method="sgld", step_size=1e-6, burn_in=0, draws=draws, progress=False)
    peer = repeated(torch.no_grad()(partial(module, x)), 4 * draws)
    yield "`predict`, `mean`", size, seconds(lambda: posterior.predict(x).mean), "a pass for each draw", peer
    yield "`predict`, `interval`", size, seconds(lambda: posterior.predict(x).interval()), "the same", peer


def kitchen_sink_rows(large, scale):
    def gaussian_process(x, count):
        gaps = x.double().repeat(count // len(x)).view(-1, 1)
        torch.cholesky_inverse(torch.linalg.cholesky((-torch.cdist(gaps, gaps)).exp() + torch.eye(count)))

    x, y, truth, options = PROBLEMS["seismic"](max(2, int((1000 if large else 100) * scale)), torch.initial_seed())
    peer = seconds(gaussian_process, x, truth.numel())
    for method, correct in itertools.product(("eks", "uks"), (False, True)[: 1 + (scale == 1)]):
        model = KitchenSinks(num_latents=truth.shape[1], method=method, learn=False, correct=correct, **options)
        ours = seconds(lambda model=model: model.fit(x, y, progress=False).predict_latent(x))
        name = f"`KitchenSinks`, {method}" + ", `correct=False`" * (not correct)
        yield name, f"{len(x):,} sites", ours, "one exact GP of the latents", peer


def agent_rows(large, scale):
    steps, network = max(2, int((300 if large else 3000) * scale)), "cnn" if large else "mlp"
    for kind, config in (DQN, DQNConfig), (BootDQN, BootDQNConfig), (SMCDQN, SMCDQNConfig):
        env, settings = from_gymnasium(Squares()) if large else load("catch/0"), config(network=network)
        shape, actions, members = env.observation_spec().shape, env.action_spec().num_values, settings.ensemble_size
        player = play(kind(env.observation_spec(), env.action_spec(), config=settings, seed=torch.initial_seed()), env)
        times = [seconds(next, player) for _ in range(2 * steps)]
        if large:  # the built-in CNN's windows, with all members' filters side by side
            convolution, images = (
                nn.Conv2d(4, members * settings.filters, 18, 9),
                torch.rand(settings.batch_size, 4, 84, 84),
            )
            first = repeated(lambda c=convolution, x=images: (c(x).sum() + c(x).sum().detach()).backward(), steps)
        inputs = 81 * settings.filters if large else math.prod(shape)
        update = ensemble_step((inputs, *settings.hidden_sizes, actions), members, settings.batch_size, targets=True)
        peer = repeated(update, steps) + (first if large else 0)
        size = f"{steps:,} steps, {'84 × 84 × 4' if large else 'catch'}"
        yield f"`{kind.__name__}`, at first", size, sum(times[:steps]), "a DQN update of each member a step", peer
        yield f"`{kind.__name__}`, next", size, sum(times[steps:]), "the same", peer


def module_rows(large, scale):
    width, steps = (160 if large else 50), max(1, int(1000 * scale))
    x, short = torch.randn(200, 8), {"draws": max(1, steps // 20), "burn_in": steps // 20, "progress": False}

    def sampling(run, activation):
        sizes = 8, width, width, 1
        network = mlp(*sizes, activation=activation) if activation else EnsembleMLP(sizes, 1)
        prior = samplers.GaussianPrior(fan_in=True)
        target = samplers.ModuleTarget(network, (x, x[:, 0].sin()), samplers.GaussianLikelihood(0.5), prior)
        return seconds(run, target)

    def playing(kind, config, activation):
        def network(shape, actions):
            return nn.Sequential(nn.Flatten(), mlp(math.prod(shape), width, width, actions, activation=activation))

        settings = {"network": network} if activation else {"config": config(hidden_sizes=(width, width))}
        player = new_player(partial(kind, **settings), "catch/0", torch.initial_seed())
        return seconds(lambda: list(itertools.islice(player, steps)))

    # So long a trajectory gives every form the same number of gradients.
    hmc = partial(samplers.sample, trajectory_length=1e6, max_leapfrog_steps=1 + int(63 * scale), thin=1, **short)
    runs = {"`sample`": partial(sampling, hmc)}
    runs |= {"`BootDQN`": partial(playing, BootDQN, BootDQNConfig), "`SMCDQN`": partial(playing, SMCDQN, SMCDQNConfig)}
    for name, run in runs.items():
        built_in = run(None)
        for activation in nn.ReLU, nn.Tanh:
            feature = f"{name}, an `nn.Sequential` with {activation.__name__}"
            yield feature, f"width {width}", run(activation), "the built-in MLP", built_in


def command_rows(large, scale):
    def python(*arguments):
        return seconds(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)

    def command(line):
        return python("-m", "ensembayes.experiments", *line.split())

    episodes, rows = (3000, 10_000) if large else (100, 200)
    torch_loads, pandas_loads = python("-c", "import torch"), python("-c", "import pandas, matplotlib.pyplot")
    optimizer_loads = python("-c", "import torch; torch.optim.RMSprop([torch.ones(1)])")
    env, size = load("catch/0"), f"{episodes:,} episodes"
    list(itertools.islice(new_player(SMCDQN, "catch/0", 0), 900))  # loads kernels
    player = play(SMCDQN(env.observation_spec(), env.action_spec()), env)
    loop = torch_loads + seconds(lambda: list(itertools.islice(player, 9 * episodes)))
    yield (
        "`train`",
        size,
        command(f"train catch/0 --episodes {episodes} --out run"),
        "torch's import, a bare loop",
        loop,
    )
    yield (
        "`sweep`",
        size,
        command(f"sweep catch/0 --episodes {episodes} --seeds 2 --workers 1 --out sweep"),
        "two of those",
        2 * loop,
    )
    peer = torch_loads + repeated(partial(mlp(50, 50, 50, 3), torch.ones(50)), 9 * episodes)
    yield "`evaluate`", size, command(f"evaluate run --episodes {episodes}"), "torch's import, a pass a step", peer
    for name in "score", "report":
        yield f"`{name}`", size, command(f"{name} sweep"), "importing pandas and matplotlib", pandas_loads

    x, size = np.random.default_rng(torch.initial_seed()).normal(size=(rows, 9)), f"{rows:,} rows"
    pd.DataFrame(x[:, 1:]).add_prefix("x").assign(y=np.sin(x[:, 1]) + x[:, 0] / 3).to_csv("numbers.csv", index=False)
    pd.DataFrame(x[:, 1:]).add_prefix("x").assign(label=x[:, 1] > x[:, 0]).to_csv("classes.csv", index=False)
    plain = "a script with as many steps of RMSprop"
    peer = optimizer_loads + repeated(ensemble_step((8, 16, 16, 16, 1), 8, min(rows, 2048)), 12_500)
    yield "`regress`", size, command("regress --data numbers.csv --target y --out fit"), plain, peer
    peer = optimizer_loads + repeated(ensemble_step((8, 100, 100, 2), 1, 100), rows)
    flags = "--hidden-sizes 100 100 --batch-size 100 --epochs 100 --temperature 1 --prior-variance 1"
    yield "`classify`, no trials", size, command(f"classify classes.csv {flags} --out classifier"), plain, peer
    peer = torch_loads + repeated(torch.no_grad()(partial(mlp(8, 16, 16, 16, 1), torch.ones(rows, 8))), 1600)
    yield (
        "`predict`",
        size,
        command("predict fit numbers.csv --out y.csv"),
        "torch's import, a pass for each draw",
        peer,
    )

    x, y, truth, options = PROBLEMS["seismic"](1000 if large else 100, torch.initial_seed())
    pd.DataFrame(torch.cat([x.view(-1, 1), y], 1).numpy()).add_prefix("t").to_csv("picks.csv", index=False)
    peer = torch_loads + seconds(
        KitchenSinks(num_latents=truth.shape[1], learn=False, **options).fit, x, y, progress=False
    )
    ours = command("invert seismic --data picks.csv --length-scale 3000 --out line")
    yield "`invert`", f"{len(x):,} sites", ours, "torch's import, `KitchenSinks.fit`", peer


PARTS = {
    "samplers": sampler_rows,
    "networks": network_rows,
    "kitchen-sinks": kitchen_sink_rows,
    "agents": agent_rows,
    "modules": module_rows,
    "commands": command_rows,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--sizes", nargs="+", choices=["small", "large"], default=["small", "large"])
    parser.add_argument("--scale", type=float, default=1.0, help="below 1, shortens all but the commands for a trial")
    parser.add_argument("--seed", type=int, default=100)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    print("| Feature | Beside |", " | ".join(f"{size.title()} input | Seconds | Ratio" for size in options.sizes), "|")
    print("|---|---|" + "---|--:|--:|" * len(options.sizes))
    for part in options.parts:
        if part != "commands" and options.scale == 1:
            list(PARTS[part](False, 0.2))  # loads kernels
        columns = []
        for size in options.sizes:
            torch.manual_seed(options.seed)
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                columns.append(list(PARTS[part](size == "large", options.scale)))
        for row in zip(*columns, strict=True):
            cells = (f"{size} | {ours:.3g} | {ours / max(peer, 1e-9):.2f}" for _, size, ours, _, peer in row)
            print(f"| {row[0][0]} | {row[0][3]} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
