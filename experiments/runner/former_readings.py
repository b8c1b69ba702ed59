"""Runs that were stored when the readers still guessed, and whose configs so lack the flags that they now ask for."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from ...support.errors import AmbiguityError, InputError
from .folder import RunFolder
from .settings import SchemaSettings
from .study import Study, settings_in

S = TypeVar("S", bound=SchemaSettings)
_MOST_MARKS = 50  # each may cost another reading of the table


def read_as_stored(study_of: Callable[[S], Study], settings: S, options: argparse.Namespace, command: str) -> Study:
    """The former guesses hold only if they give the very data of the run in `--config` or `--out`."""
    try:
        return study_of(settings)
    except AmbiguityError as error:
        config = options.config or (options.out and RunFolder(options.out).config)
        stored = (settings_in(config, command) if config and config.exists() else None) or {}
        study = _guessed(study_of, settings, error) if stored else None
        if study and study.identity["data_fingerprint"] == stored.get("data_fingerprint"):
            return study
        raise


def _guessed(study_of: Callable[[S], Study], settings: S, doubt: InputError) -> Study | None:
    while True:
        before = settings
        for name, value in getattr(doubt, "former", ()):
            own = getattr(settings, name)
            change: dict[str, Any] = {name: tuple(dict.fromkeys([*own, value])) if isinstance(own, tuple) else value}
            settings = replace(settings, **change)
        if settings == before or len(settings.missing) > _MOST_MARKS:
            return None
        try:
            return study_of(settings)
        except InputError as error:
            doubt = error
