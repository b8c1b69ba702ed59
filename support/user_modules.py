"""Importing a module that the user has named."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from .errors import InputError


def is_importable(package: str) -> bool:
    """Nothing is imported."""
    return package.isidentifier() and (package in sys.modules or find_spec(package) is not None)


def import_users(module: str) -> ModuleType:
    """An error inside the module keeps its traceback."""
    # A console script lacks the current directory. That may be a stranger's, so it is added only for a module that is
    # not installed, and last, where it shadows nothing.
    if os.getcwd() not in sys.path and not is_importable(module.partition(".")[0]):
        sys.path.append(os.getcwd())
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise InputError(f"there is no module {module}: install it, or run from the folder that holds it") from None
