"""JSON files with a format version, and how their contents differ."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import InputError
from .files import write_atomically


def read_json(path: Path, latest: int = 1) -> dict[str, Any]:
    """Its content, without the version."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object")
    if (version := content.pop("format_version", 1)) not in range(1, latest + 1):
        raise InputError(f"{path} has format version {version!r}: upgrade ensembayes to read it")
    return content


def write_json(path: Path, content: dict[str, Any], version: int = 1) -> None:
    write_atomically(path, json.dumps({"format_version": version} | content, indent=2) + "\n")


def first_difference(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    """In words, the first setting under `wanted`'s keys that `stored` has otherwise."""
    there, here = _flat({key: stored.get(key) for key in wanted}), _flat(wanted)
    for key in here | there:
        if there.get(key) != here.get(key):
            return f"{key} is {there.get(key)!r} there and {here.get(key)!r} here"
    return None


def _flat(content: Mapping[str, Any]) -> dict[str, Any]:
    """As JSON gives it back, with the keys of inner dicts written `outer.inner`."""
    flat: dict[str, Any] = {}
    for key, value in json.loads(json.dumps(content)).items():
        flat |= {f"{key}.{name}": item for name, item in value.items()} if isinstance(value, dict) else {key: value}
    return flat
