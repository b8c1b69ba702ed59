"""Environments that an installed package registers only once it is imported or asked to."""

import importlib
import re
from functools import cache
from importlib import metadata

import gymnasium

from ...support.user_modules import is_importable


def register_family(name: str) -> None:
    """Of an id such as MinAtar/Breakout-v1, the first word names the package. Only one made for Gymnasium is run."""
    if (family := _words(name)[0]) in {_words(env_id)[0] for env_id in gymnasium.registry}:
        return
    for package in metadata.distributions():
        if family not in (words := _words(package.name or "")):
            continue
        plugins, module = package.entry_points.select(group="gymnasium.envs"), "_".join(words)
        for plugin in plugins:  # which Gymnasium 1 no longer loads
            if callable(register := plugin.load()):
                register()
        if not plugins and _is_suite(package):
            importlib.import_module(module)


@cache
def is_of_a_suite(module: str) -> bool:
    """Whether it is a public module of Gymnasium, or of a package that an id alone would import."""
    top, *_ = parts = module.split(".")
    if not all(part.isidentifier() and not part.startswith("_") for part in parts):  # `__main__` is a program
        return False
    packages = (each for each in metadata.distributions(name=top) if "_".join(_words(each.name)) == top)
    return top == "gymnasium" or any(map(_is_suite, packages))


def _is_suite(package: metadata.Distribution) -> bool:
    needs = {_words(requirement)[0] for requirement in package.requires or ()}
    is_for_gymnasium = "gymnasium" in needs or bool(package.entry_points.select(group="gymnasium.envs"))
    return is_for_gymnasium and is_importable("_".join(_words(package.name)))


def _words(text: str) -> list[str]:
    return re.split(r"[^a-z0-9]+", text.lower())
