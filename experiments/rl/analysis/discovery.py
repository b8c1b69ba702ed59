"""From folders to agents and their runs: sweeps, `train` runs, and what bsuite's own logger wrote."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bsuite import sweep

from ....envs.bsuite.settings import experiment_of
from ....support.errors import DataWarning, InputError, warn
from ....support.json_file import first_difference
from ....support.messages import printable
from ....support.progress import with_progress
from ..runs.episode_log import log_name
from ..runs.plan import folder_name, read_config
from . import deep_sea
from .log_file import has_no_rows, read_log
from .runs import AgentRuns, LoggedRun
from .suite import scored_columns

MAX_DEPTH = 4
MAX_FOLDERS = 200_000
MAX_LOGS = 200_000

_IDS_BY_FILE_NAME = {log_name(bsuite_id): bsuite_id for bsuite_id in sweep.SWEEP}
_SEED_FOLDER = re.compile(r"seed(\d+)")


@dataclass(frozen=True)
class _Settings:
    """What tells apart the agents of runs that no sweep has sorted into folders."""

    agent: str
    values: tuple[tuple[str, str], ...]


_Owner = Path | _Settings


def find_agents(roots: Sequence[Path]) -> list[AgentRuns]:
    """Read every log in and under the folders. Agents come in the order of the folders, then of their paths."""
    logs: dict[Path, Path] = {}
    for root in roots:
        found = list(_log_paths(root))
        if not found:
            raise InputError(
                f"{root} holds no logs (bsuite_id_-_*.csv, or a run's log.csv) within {MAX_DEPTH} levels of folders: "
                "name the --out folder of a sweep or a run"
            )
        for path in found:
            logs.setdefault(path.parent.resolve() / path.name, path)
    if len(logs) > MAX_LOGS:
        raise InputError(f"found {len(logs):,} logs, and the limit is {MAX_LOGS:,}: name fewer agents' folders")

    owned: dict[_Owner, dict[tuple[int, str, str], LoggedRun]] = {}
    unreadable: list[Exception] = []
    for path in with_progress(list(logs.values()), "log", "reading logs"):
        try:
            config = _run_config(path.parent)
            if has_no_rows(path) and ("steps" in config or _SEED_FOLDER.fullmatch(path.parent.name)):
                warn(DataWarning, f"skipped {path}, whose run has finished no episode: give it more --steps")
                continue
            owner, seed = _owner_and_seed(path.parent, config)
            run = _read_run(path, seed, config)
        except (InputError, OSError) as error:
            unreadable.append(error)
            continue
        runs, key = owned.setdefault(owner, {}), (seed, run.task, run.pixels or "")
        runs[key] = _one_of(runs[key], run) if key in runs else run
    if not owned:
        cure = "give them more --steps, or the environment a time limit"
        raise unreadable[0] if unreadable else InputError(f"no run has finished an episode: {cure}")
    for cause in unreadable:
        warn(DataWarning, f"skipped a run: {cause}")
    names = _names(list(owned))
    agents = [AgentRuns(names[owner], [runs[key] for key in sorted(runs)]) for owner, runs in owned.items()]
    for agent in agents:
        _warn_if_mixed(agent)
    return [part for agent in agents for part in _by_pixels(agent)]


def _warn_if_mixed(agent: AgentRuns) -> None:
    settings = [run.config.get("agent_config", {}) for run in agent.runs if run.config]
    if other := next((each for each in settings if each != settings[0]), None):
        difference = first_difference(settings[0], dict.fromkeys(settings[0]) | other)
        warn(DataWarning, f"the runs of {agent.name} differ in their settings ({difference}), but count as one agent")


def _by_pixels(agent: AgentRuns) -> list[AgentRuns]:
    """An agent with both kinds of MNIST run counts as two, which share its other runs."""
    if len(kinds := sorted({run.pixels for run in agent.runs if run.pixels})) < 2:
        return [agent]
    return [
        AgentRuns(f"{agent.name} ({kind} pixels)", [run for run in agent.runs if run.pixels in (None, kind)])
        for kind in kinds
    ]


def _log_paths(root: Path) -> Iterator[Path]:
    top = Path(os.path.abspath(root.expanduser()))
    if not top.is_dir():
        raise InputError(f"{root} is a file: name its folder" if top.exists() else f"there is no folder {root}")
    walk = os.walk(top, followlinks=True, onerror=lambda error: warn(DataWarning, f"skipped: {error}"))
    for visited, (name, subfolders, files) in enumerate(walk):
        if visited == MAX_FOLDERS:
            raise InputError(f"{root} holds more than {MAX_FOLDERS:,} folders: name the ones with logs")
        folder = Path(name)
        too_deep = len(folder.parts) - len(top.parts) == MAX_DEPTH
        subfolders[:] = [] if too_deep else sorted(child for child in subfolders if not child.startswith("."))
        for file in sorted(files):
            if file.lower() in _IDS_BY_FILE_NAME or (file == log_name(None) and _is_run(folder)):
                yield folder / file
            elif file.startswith("bsuite_id_-_") and file.endswith(".csv"):
                warn(DataWarning, f"skipped {folder / file}, whose name holds none of bsuite's ids")


def _is_run(folder: Path) -> bool:
    """Whether `train` wrote the folder. Other programs also call their settings config.json."""
    path = folder / "config.json"
    return path.is_file() and b'"format_version"' in path.read_bytes()


def _run_config(folder: Path) -> dict[str, Any]:
    if not _is_run(folder):
        return {}
    config = read_config(path := folder / "config.json")
    if not config.keys() >= {"env", "agent"}:
        raise InputError(f"{path} must name the run's env and agent")
    return config


def _owner_and_seed(folder: Path, config: dict[str, Any]) -> tuple[_Owner, int]:
    if not config:
        match = _SEED_FOLDER.fullmatch(folder.name)
        return (folder.parent, int(match[1])) if match else (folder, 0)
    match = _SEED_FOLDER.fullmatch(folder.parent.name)
    if match and f"{folder.name}_".startswith(f"{folder_name(config['env'])}_"):
        return folder.parent.parent, int(match[1])
    values = sorted((key, _compact(value)) for key, value in config.get("agent_config", {}).items())
    return _Settings(config["agent"], tuple(values)), config.get("seed", config.get("env_seed", 0))


def _read_run(path: Path, seed: int, config: dict[str, Any]) -> LoggedRun:
    if bsuite_id := _IDS_BY_FILE_NAME.get(path.name.lower()):
        log = read_log(path, scored_columns(experiment_of(bsuite_id)))
        return LoggedRun(bsuite_id, True, seed, path, log, config if config.get("env") == bsuite_id else {})
    arguments = {key: value for key, value in config.get("env_args", {}).items() if key not in ("seed", "mapping_seed")}
    settings = [f"{key}={_compact(value)}" for key, value in sorted(arguments.items())]
    described = ", ".join([*settings, *map(str, config.get("env_wrappers", ()))])
    # The brackets also keep a bare "catch" apart from the experiment of that name.
    is_bsuite = f"{experiment_of(config['env'])}/0" in sweep.SETTINGS
    task = f"{config['env']} ({described or 'no id'})" if described or is_bsuite else config["env"]
    is_deep_sea = experiment_of(config["env"]) in deep_sea.EXPERIMENTS
    log = read_log(path, ["total_return", "total_bad_episodes"] if is_deep_sea else ["total_return"])
    return LoggedRun(printable(task), False, seed, path, log, config)


def _one_of(first: LoggedRun, second: LoggedRun) -> LoggedRun:
    """The longer of two logs of one task and seed. A sweep keeps a copy for bsuite's loader, which may lag."""
    longer, other = (second, first) if second.episodes > first.episodes else (first, second)
    for original, copy in (first, second), (second, first):
        if original.path.parent.parent == copy.path.parent:
            return replace(original, log=longer.log)
    warn(
        DataWarning, f"{longer.path} and {other.path} have the same agent, environment and seed: the second is left out"
    )
    return longer


def _names(owners: list[_Owner]) -> dict[_Owner, str]:
    """A folder's name, or an agent's, with as much of the path or the settings as tells it from the others."""
    names: dict[_Owner, str] = {}
    for owner in owners:
        if isinstance(owner, _Settings):
            peers = [set(peer.values) for peer in owners if isinstance(peer, _Settings) and peer.agent == owner.agent]
            own = ", ".join(f"{key}={value}" for key, value in sorted(set(owner.values) - set.intersection(*peers)))
            names[owner] = printable(f"{owner.agent} ({own})" if own else owner.agent)
        else:
            names[owner] = printable(owner.name)
    folders = [owner for owner in owners if isinstance(owner, Path)]
    for length in range(2, max((len(folder.parts) for folder in folders), default=0) + 1):
        counts = Counter(names.values())
        for folder in folders:
            if counts[names[folder]] > 1:
                names[folder] = printable(Path(*folder.parts[-length:]).as_posix())
    return names


def _compact(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
