"""TensorBoard scalars. torch's writer works in a thread, where a full disk gives a traceback and no file name."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from ...support.files import naming


class Board:
    """A new event file. It hides what earlier attempts logged from `first_step` on, since those steps come again."""

    def __init__(self, folder: Path, first_step: int) -> None:
        # TensorBoard reads the files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self._path = folder / f"events.out.tfevents.{seconds}.{nanoseconds:09}.{os.getpid()}"
        self._records = RecordWriter(self._path.open("xb", buffering=0))
        self._write(file_version="brain.Event:2")
        self._write(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def add(self, scalars: Mapping[str, float], step: int) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(step=step, summary=Summary(value=values))

    def close(self) -> None:
        self._records.close()

    def _write(self, **fields: Any) -> None:
        with naming(self._path):
            self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
