"""SMC's scalars from a run's TensorBoard files.

TensorBoard's own reader works out a checksum of every record in Python, which is too slow for a sweep.
"""

import struct
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from .....support.errors import DataWarning, warn

MAX_BYTES = 64 * 2**20

# A record is its length, a checksum of that, an event, and a checksum of that.
_HEADER = struct.Struct("<QI")
_FOOTER_SIZE = 4


def event_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("events.out.tfevents.*"))


def read_scalars(folder: Path, tags: Sequence[str]) -> dict[str, dict[int, float]]:
    """Each `smc/` tag's values by step. As in TensorBoard, a restart drops what came before it from its step on."""
    scalars: dict[str, dict[int, float]] = {tag: {} for tag in tags}
    files = [(first, events) for events in map(_events, event_files(folder)) if (first := next(events, None))]
    # File names give the time in whole seconds, and a run can restart faster than that.
    for first, rest in sorted(files, key=lambda file: file[0].wall_time):
        for event in chain([first], rest):
            if event.HasField("session_log") and event.session_log.status == SessionLog.START:
                for tag, values in scalars.items():
                    scalars[tag] = {step: value for step, value in values.items() if step < event.step}
            for scalar in event.summary.value:
                if scalar.tag in scalars:
                    scalars[scalar.tag][event.step] = scalar.simple_value
    return scalars


def _events(path: Path) -> Iterator[Any]:
    if path.stat().st_size > MAX_BYTES:
        warn(DataWarning, f"{path} is larger than {MAX_BYTES >> 20} MiB, so particle health leaves it out")
        return
    content, position = path.read_bytes(), 0
    while (start := position + _HEADER.size) <= len(content):
        end = start + _HEADER.unpack_from(content, position)[0]
        position = end + _FOOTER_SIZE
        if position > len(content):  # a killed run's last record may be cut
            return
        record = content[start:end]
        if b"charts/" in record and b"smc/" not in record:
            continue
        try:
            yield Event.FromString(record)
        except DecodeError:
            warn(DataWarning, f"{path} is corrupt at byte {start}, so particle health stops there")
            return
