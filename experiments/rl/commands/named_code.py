"""A config may be a stranger's, so it does not choose which modules are imported."""

import shlex
from collections.abc import Iterable, Sequence

from ....support.errors import InputError
from ....support.messages import printable


def check_named(env: str, wrappers: Sequence[str], typed: Iterable[str | None], env_flag: Sequence[str] = ()) -> None:
    """Refuse any module in them that is neither a suite's nor in one of the `module:Name` that the user has typed."""
    from ....envs.gymnasium.packages import is_of_a_suite
    from ....envs.gymnasium.wrappers import spelled

    named = {name.strip().partition(":")[0] for name in typed if name and ":" in name}

    def is_foreign(name: str) -> bool:
        module, colon, _ = name.partition(":")
        return bool(colon) and module not in named and not is_of_a_suite(module)

    wrappers = spelled(wrappers)
    cure = [*env_flag, env] * is_foreign(env) + ["--wrapper", *wrappers] * any(map(is_foreign, wrappers))
    if words := printable(shlex.join(cure)):
        raise InputError(f"the config's environment is code, which only you can name: if you trust it, add {words}")
