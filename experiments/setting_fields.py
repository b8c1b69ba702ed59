"""Dataclass fields that are also flags, each with its limits and its help."""

from dataclasses import Field, field
from typing import Any

from ..support.errors import InputError

MAX_SEED = 2**32 - 1


def number(default: Any, limits: tuple[float, float], meaning: str) -> Any:
    """Whole limits make a setting of whole numbers."""
    return field(default=default, metadata={"type": type(limits[0]), "limits": limits, "help": meaning})


def text(default: Any, meaning: str, **parsing: Any) -> Any:
    return field(default=default, metadata={"type": str, "help": meaning, **parsing})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def checked(setting: Field[Any], value: Any) -> Any:
    kind, choices = setting.metadata["type"], setting.metadata.get("choices")
    if kind is str:
        wanted = f"one of {', '.join(choices)}" if choices else "text"
        allowed = isinstance(value, str) and (not choices or value in choices)
    else:
        low, high = setting.metadata["limits"]
        wanted = f"a whole number from {low} to {high}" if kind is int else f"a number from {low:g} to {high:g}"
        allowed = isinstance(value, int | kind) and not isinstance(value, bool) and low <= value <= high
    if not allowed:
        raise InputError(f"{flag(setting.name)} must be {wanted}, not {value!r}")
    return kind(value)
