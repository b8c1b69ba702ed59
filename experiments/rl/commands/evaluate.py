"""`ensembayes evaluate`."""

import argparse
import json
import math
import statistics
from contextlib import closing
from pathlib import Path
from typing import Any

from ....agents.config import PART_NAMES
from ....support.errors import InputError, MissingFileError
from ...runner.flags import add_command, add_machine_flags
from ...runner.folder import RunFolder
from ..runs.plan import read_config
from .run_flags import add_data_flag


def add_to(commands: Any) -> None:
    about = "Play a run's latest checkpoint greedily, without learning. Nothing is written."
    parser = add_command(commands, "evaluate RUN_DIR", run, "play a saved agent", about)
    add = parser.add_argument
    add("folder", type=Path, metavar="RUN_DIR", help="the folder of one run")
    add("--episodes", type=int, default=100, metavar="N", help="episodes to play (default: %(default)s)")
    add("--member", type=int, metavar="K", help="the member that acts, from 0 (default: the ensemble's weighted mean)")
    add("--seed", type=int, metavar="N", help="seeds the environment's noise (default: the run's seed + 1)")
    add("--json", action="store_true", help="print JSON, with every episode's return")
    add_data_flag(add_machine_flags(parser))


def run(options: argparse.Namespace) -> None:
    folder = RunFolder(options.folder)
    for path in (folder.config, folder.checkpoint):
        if not path.is_file():
            raise MissingFileError(f"{path} does not exist: give the folder of one run that has saved a checkpoint")
    config = read_config(folder.config)
    if not {"env", "env_seed", "env_args", "env_settings", "agent"} <= config.keys():
        raise InputError(f"{folder.config} names no environment that can be loaded: call evaluate() from a script")
    if parts := [part for part in PART_NAMES if part in config.get("agent_config", {})]:
        raise InputError(
            f"{folder.path} holds an agent with its own {' and '.join(parts)}, which files do not hold: "
            "load it and call evaluate() from a script"
        )

    from ....agents import SMCDQN, BootDQN
    from ....envs import load
    from ....envs.base import MAX_SEED
    from ..runs.evaluation import evaluate

    seed = (config["env_seed"] + 1) % (MAX_SEED + 1) if options.seed is None else options.seed
    # The mapping seed is part of the task that the agent learned, so a new seed must not change it.
    mapping = {key: value for key, value in config["env_settings"].items() if key == "mapping_seed"}
    with closing(load(config["env"], seed=seed, args=config["env_args"] | mapping, data_dir=options.data_dir)) as env:
        agent = (SMCDQN if config["agent"] == "smc-dqn" else BootDQN).load(folder.path, device=options.device or "cpu")
        returns = evaluate(agent, env, episodes=options.episodes, member=options.member)

    mean = statistics.fmean(returns)
    error = statistics.stdev(returns) / math.sqrt(len(returns)) if len(returns) > 1 else None
    if options.json:
        result = {"mean_return": mean, "standard_error": error, "member": options.member, "seed": seed}
        print(json.dumps(result | {"episodes": len(returns), "returns": returns}))
    else:
        actor = "the ensemble's mean" if options.member is None else f"member {options.member}"
        spread = "" if error is None else f" (standard error {error:.3f})"
        print(f"{config['agent']} on {config['env']}, by {actor}, over {len(returns)} episodes")
        print(f"Mean return: {mean:.3f}{spread}, from {min(returns):.3f} to {max(returns):.3f}")
