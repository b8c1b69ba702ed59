r"""Our speed on one core beside its rivals': an agent's whole step, a Langevin step, starting and compiling.

The agents need the `bench` extra. Rivals take turns, so that a change in the machine's speed touches all of them.
All but the Langevin steps are in processor time.

Our agents play 3,000 steps before the turns. To hold every library to AVX2:

    NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma OPENBLAS_CORETYPE=Haswell ATEN_CPU_CAPABILITY=avx2 \
        MKL_ENABLE_INSTRUCTIONS=AVX2 ONEDNN_MAX_CPU_ISA=AVX2 XLA_FLAGS=--xla_cpu_max_isa=AVX2 \
        NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR" python benchmarks/speed.py --parts agents
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

# Before the numerical libraries load, since they size their thread pools then.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

from langevin_steps import DEEP_SEA_SIZES, DENSE_SIZES, autograd_steps, flops_of_a_step, large_products, our_steps
from timing import milliseconds_per_step, new_player, summarise

from ensembayes.agents import SMCDQN, BootDQN, BootDQNConfig

# So that the faster agents' turns are not too short to average over the machine's slow spells.
STEPS_IN_A_ROUND = 60, 60, 1000, 320, 240
FIRST_STEP = """
import os
from ensembayes.agents import {agent}
from ensembayes.envs import load
env = load("catch/0")
agent = {agent}(env.observation_spec(), env.action_spec())
for _ in range(15):
    timestep = env.reset()
    while not timestep.last():
        action = agent.select_action(timestep)
        agent.update(timestep, action, timestep := env.step(action))
os._exit(0)
"""


def time_agents(options: argparse.Namespace) -> None:
    import jax
    from jax_agents import VmappedAgent, bsuite_agent

    def wait() -> None:
        jax.block_until_ready(jax.live_arrays())

    agents = {"bsuite's agent": bsuite_agent, "Vmapped JAX": VmappedAgent}
    agents |= {"BootDQN+prior": partial(BootDQN, config=BootDQNConfig.paper()), "SMC-DQN": SMCDQN}
    print("| Environment | Agent | ms a step | Times bsuite's speed |\n|---|---|--:|--:|")
    for env_id in options.envs:
        players = [new_player(make_agent, env_id, options.seed) for make_agent in agents.values()]
        # bsuite's agent does the same work at every step once it learns. Ours do more as they see more.
        for player, steps in zip(players, [140, 140, *3 * [options.warm_up]], strict=True):
            milliseconds_per_step(player, steps, wait)
        turns = list(zip(players, (math.ceil(options.turn * steps) for steps in STEPS_IN_A_ROUND), strict=True))
        rounds = [
            [milliseconds_per_step(*turn, wait, time.process_time) for turn in turns] for _ in range(options.rounds)
        ]
        for index, name in enumerate(agents):
            times, ratios = [row[index] for row in rounds], [row[0] / row[index] for row in rounds]
            print(f"| `{env_id}` | {name} | {summarise(times, 2)} | {summarise(ratios, 1)} |", flush=True)


def time_langevin(options: argparse.Namespace) -> None:
    print("\n| Network | Ours, ms | Autograd, ms | Times autograd's speed |\n|---|--:|--:|--:|")
    product, rates, shares = large_products(options.product_side), [], []
    cases = {
        "8-50-50-3": (DENSE_SIZES, None, 200),
        "Deep Sea 50, the states of 100 random episodes seen": (DEEP_SEA_SIZES, 100, 15),
        "Deep Sea 50, all 1,275 states seen": (DEEP_SEA_SIZES, None, 15),
    }
    for name, (sizes, episodes, steps) in cases.items():
        rivals, rounds = (our_steps(sizes, episodes), autograd_steps(sizes)), []
        for each in *rivals, product:
            milliseconds_per_step(each, 3)
        for _ in range(options.rounds):
            rounds.append([milliseconds_per_step(each, math.ceil(options.turn * steps)) for each in rivals])
            if sizes == DENSE_SIZES:
                rates.append(2 * options.product_side**3 / milliseconds_per_step(product, 2) / 1e6)
                shares.append(100 * flops_of_a_step(sizes) / rounds[-1][0] / 1e6 / rates[-1])
        times = " | ".join(summarise(list(column), 2) for column in zip(*rounds, strict=True))
        print(f"| {name} | {times} | {summarise([row[1] / row[0] for row in rounds], 1)} |")
    print(
        f"\nLarge products run at {summarise(rates, 0)} GFLOPS, and the first row at {summarise(shares, 0)}% of that."
    )


def processor_seconds(*arguments: str, **variables: str) -> float:
    """Of a new Python process, with these further environment variables."""
    before = os.times()
    subprocess.run([sys.executable, *arguments], env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)
    after = os.times()
    return (after.children_user - before.children_user) + (after.children_system - before.children_system)


def time_start(options: argparse.Namespace) -> None:
    """From a new process to the 135th step, by which all agents have learned. The first start fills the caches."""
    scripts = {f"{agent} starts": FIRST_STEP.format(agent=agent) for agent in ("BootDQN", "SMCDQN")}
    for name, script in (scripts | {"torch alone loads": "import os, torch; os._exit(0)"}).items():
        seconds = [processor_seconds("-c", script) for _ in range(1 + options.starts)]
        print(f"{name} in {summarise(seconds[1:], 1)} s.")


def time_compiling(options: argparse.Namespace) -> None:
    """How much longer a run takes with an empty Numba cache than the same run does after it."""
    command, seconds = ["-m", "ensembayes.experiments", "train", *options.first_run.split(), "--out"], []
    for _ in range(options.starts):
        with tempfile.TemporaryDirectory() as folder:
            first, second = (processor_seconds(*command, f"{folder}/{run}", NUMBA_CACHE_DIR=folder) for run in "ab")
            seconds.append(first - second)
    print(f"The first run compiles for {summarise(seconds, 1)} s.")


if __name__ == "__main__":
    parts = {"agents": time_agents, "langevin": time_langevin, "start": time_start, "compile": time_compiling}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--envs", nargs="+", default=["catch/0", "cartpole_swingup/0", "deep_sea/20"])
    parser.add_argument("--warm-up", type=int, default=3000, help="our agents' untimed steps, which fill the replay")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--turn", type=float, default=1, help="a factor on the steps in each rival's turn")
    parser.add_argument("--product-side", type=int, default=1536, help="of the large matrices that torch multiplies")
    parser.add_argument("--starts", type=int, default=3, help="timed starts of each kind")
    parser.add_argument("--first-run", default="deep_sea/5 --stop-when-solved", help="by default that of `make run`")
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)
