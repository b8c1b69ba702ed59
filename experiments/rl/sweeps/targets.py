"""From a sweep's targets to the names of environments."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from bsuite import sweep

from ....envs.bsuite.settings import IDS
from ....support.errors import InputError


def expand_targets(targets: Iterable[str], env_args: Mapping[str, Any]) -> list[str]:
    """Each name once. A target that is no group of bsuite ids is passed on, for `envs` to check."""
    groups = {"all": sweep.SWEEP, **sweep.TAGS} | {name: _ids_of(name, env_args) for name in IDS}
    names: list[str] = []
    for target in targets:
        if target not in groups and "/" not in target and "-v" not in target:
            for nearest in difflib.get_close_matches(target.lower(), groups, n=1, cutoff=0.8):
                raise InputError(f"unknown target {target!r}: did you mean {nearest}?")
        names += groups.get(target, [target])
    return list(dict.fromkeys(names))


def _ids_of(experiment: str, env_args: Mapping[str, Any]) -> list[str]:
    """Arguments that fix all that the ids vary leave one task, as `deep_sea` with `size=80` does."""
    ids = list(IDS[experiment])
    first = sweep.SETTINGS[ids[0]]
    varied = {key for name in ids for key, value in sweep.SETTINGS[name].items() if value != first[key]} - {"seed"}
    return [experiment] if varied and varied <= env_args.keys() else ids
