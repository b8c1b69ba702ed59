"""`ensembayes evaluate`."""

import argparse
import json
import math
import statistics
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from ....agents.config import own_parts
from ....support.errors import InputError, MissingFileError
from ...runner.flags import add_command, add_machine_flags
from ...runner.folder import RunFolder
from ..runs.own_agent import OwnAgent, is_own
from ..runs.plan import BEST_NAME, read_config
from ..runs.run_spec import agent_class
from .agent_flags import AGENTS, own_agent
from .named_code import check_named
from .run_flags import add_data_flag

_VIDEO = Path("video.gif")


def add_to(commands: Any) -> None:
    about = "Play a run's latest checkpoint greedily, without learning. Nothing is written but a --video."
    parser = add_command(commands, "evaluate RUN_DIR", run, "play a saved agent", about)
    add = parser.add_argument
    add("folder", type=Path, metavar="RUN_DIR", help="the folder of one run")
    add(
        "--agent",
        metavar="module:Class",
        help="the class of an agent of your own, which is imported only if named here",
    )
    add("--env", metavar="module:Id", help="the run's environment, whose module is imported only if you name it")
    about = "the run's wrappers, whose modules are imported only if you name them"
    add("--wrapper", nargs="+", action="extend", default=[], metavar="module:Class", help=about)
    add("--episodes", type=int, default=100, metavar="N", help="episodes to play (default: %(default)s)")
    add("--best", action="store_true", help="play the agent that did best under --eval-every, in place of the latest")
    add("--member", type=int, metavar="K", help="the member that acts, from 0 (default: the ensemble's weighted mean)")
    add("--seed", type=int, metavar="N", help="seeds the environment's noise (default: the run's seed + 1)")
    add(
        "--video",
        nargs="?",
        const=_VIDEO,
        type=Path,
        metavar="FILE",
        help=f"record the first episode as a GIF (default: RUN_DIR/{_VIDEO})",
    )
    add("--json", action="store_true", help="print JSON, with every episode's return")
    add_data_flag(add_machine_flags(parser))


def run(options: argparse.Namespace) -> None:
    folder = RunFolder(options.folder)
    for path in (folder.config, folder.checkpoint):
        if not path.is_file():
            raise MissingFileError(f"{path} does not exist: give the folder of one run that has saved a checkpoint")
    checkpoint = folder.path / BEST_NAME if options.best else folder.checkpoint
    if not checkpoint.is_file():
        raise MissingFileError(f"{checkpoint} does not exist: leave out --best, or train with --eval-every")
    config = read_config(folder.config)
    if not {"env", "env_seed", "env_args", "env_settings", "agent"} <= config.keys():
        raise InputError(f"{folder.config} names no environment that can be loaded: call evaluate() from a script")
    own = _named_agent(options.agent, config, folder.path)
    _check_environment(options, config, folder.path)
    video_path = folder.path / _VIDEO if options.video is _VIDEO else options.video and options.video.expanduser()
    if video_path and video_path.suffix.lower() != ".gif":
        raise InputError(f"--video writes a GIF: name it {video_path.stem}.gif")

    from ....envs.bsuite.settings import is_bsuite_name
    from ..runs.evaluation import load_for_evaluation, play
    from ..runs.saved_agent import read_record, restore_agent
    from ..runs.saved_wrappers import restore_trained_wrappers
    from ..runs.task import cannot_evaluate, check_task
    from ..runs.video import MAX_FRAMES, Video

    if video_path and not is_bsuite_name(config["env"]):
        config["env_args"] |= {"render_mode": "rgb_array"}
    with closing(load_for_evaluation(config, options.seed, options.data_dir)) as env:
        video, saved = Video(env) if video_path else None, read_record(checkpoint)
        record = (read_record(folder.checkpoint) if options.best else saved).get("run", {})
        check_task(env, record, cannot_evaluate, config["env_seed"])
        if own:
            agent = own.build(env, config.get("seed", 0))
            restore_agent(agent, saved, checkpoint)
        else:
            agent = agent_class(config["agent"]).load(checkpoint, device=options.device or "cpu")
        restore_trained_wrappers(env, saved)
        returns = play(agent, env, options.episodes, options.member, True, video.add if video else None)
        if video:
            video.write(video_path)
            part = f"{MAX_FRAMES:,} frames are" if video.is_cut else "episode is"
            print(f"The first {part} in {video_path}", file=sys.stderr)

    mean = statistics.fmean(returns)
    error = statistics.stdev(returns) / math.sqrt(len(returns)) if len(returns) > 1 else None
    if options.json:
        result = {"mean_return": mean, "standard_error": error, "member": options.member, "seed": env.seed}
        print(json.dumps(result | {"episodes": len(returns), "returns": returns}))
    else:
        actor = "the ensemble's mean" if options.member is None else f"member {options.member}"
        by = "" if (own or config["agent"] == "dqn") and options.member is None else f" by {actor},"
        spread = "" if error is None else f" (standard error {error:.3f})"
        print(f"{config['agent']} on {config['env']},{by} over {len(returns)} episodes")
        print(f"Mean return: {mean:.3f}{spread}, from {min(returns):.3f} to {max(returns):.3f}")


def _check_environment(options: argparse.Namespace, config: dict[str, Any], folder: Path) -> None:
    from ....envs.gymnasium.wrappers import spelled

    env, wrappers = config["env"], config.get("env_wrappers", [])
    for name in filter(None, [options.env, *spelled(options.wrapper)]):
        if name not in (env, *spelled(wrappers)):
            raise InputError(f"{folder} holds a run without {name}, and only its own task is played: leave that out")
    check_named(env, wrappers, [options.env, options.agent, *options.wrapper], ["--env"])


def _named_agent(name: str | None, config: dict[str, Any], folder: Path) -> OwnAgent | None:
    """None for one of ours. The folder may be a stranger's, so the class that it names is never imported."""
    held, settings = config["agent"], config.get("agent_config", {})
    if held not in AGENTS:
        if name is None or not is_own(name):
            wanted = held if is_own(held) else "module:Class"
            raise InputError(f"{folder} holds an agent that is code: if you trust it, add --agent {wanted!r}")
        return own_agent(name, {}, {}, settings)
    if name not in (None, held):
        raise InputError(f"{folder} holds a {held} agent: leave out --agent")
    if parts := own_parts(settings):
        raise InputError(
            f"{folder} holds an agent with its own {' and '.join(parts)}, which files do not hold: "
            "load it and call evaluate() from a script"
        )
    return None
