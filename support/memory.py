"""How much more memory this process may take."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")


def free_memory() -> float:
    """In bytes: the least that the machine, a container or a batch job, and `ulimit` allow."""
    own, limits = _kilobytes(_PROC / "self/status"), [_kilobytes(_PROC / "meminfo").get("MemAvailable", math.inf)]
    limits += [limit - own.get("RssAnon", 0) for limit in _cgroup_limits()]
    with suppress(ImportError, ValueError):  # Windows has none of these
        import resource

        for kind, used in (resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData"):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                limits.append(limit - own.get(used, 0))
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return max(0, min(limits))


def _cgroup_limits() -> Iterator[int]:
    """Of the process's group and all above it, in either version of cgroups."""
    for controller, group in re.findall(r"^\d+:(memory|):/(.*)$", _text(_PROC / "self/cgroup"), re.MULTILINE):
        for folder in Path(group), *Path(group).parents:
            limit = _text(_CGROUPS / controller / folder / ("memory.limit_in_bytes" if controller else "memory.max"))
            if limit.strip().isdigit():
                yield int(limit)


def _kilobytes(path: Path) -> dict[str, int]:
    return {name: 1024 * int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", _text(path))}


def _text(path: Path) -> str:
    """Empty where the system has no such file."""
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""
