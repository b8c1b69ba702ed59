"""Whether a run's replay will fit in memory, and its checkpoint on the disk."""

import math
import shutil
from pathlib import Path

from rich.filesize import decimal

from ....agents.replay import Replay
from ....support.errors import InputError
from ....support.memory import free_memory

# A first observation may be blank, so the whole budget is judged again during the first steps. After those, a run
# goes on for as long as there is space for what it stores between two checks.
_FIRST_CHECK, _FIRST_STEPS, _BYTES_BETWEEN_CHECKS = 16, 1024, 2**25
_MEMORY_MARGIN = 1.1


class ReplaySpace:
    """`next_check` is the run's step at which to `check` again."""

    def __init__(self, replay: Replay, checkpoint: Path, first_step: int) -> None:
        self.replay, self._checkpoint, self._first_step, self.next_check = replay, checkpoint, first_step, first_step

    def check(self, step: int, least_left: float, most_left: float, row_bytes: float) -> None:
        """Refuse to go on, if the steps that the run has left would not fit at `row_bytes` each."""
        replay, taken = self.replay, step - self._first_step
        interval = max(_FIRST_CHECK, min(taken, int(_BYTES_BETWEEN_CHECKS / row_bytes)))
        self.next_check = step + interval
        ahead = min(max(2 * interval, least_left if taken <= _FIRST_STEPS else 0), most_left)
        rows = int(min(len(replay) + ahead, replay.capacity or math.inf))
        # A checkpoint is written beside the one before it.
        disk = shutil.disk_usage(self._checkpoint.parent).free
        disk += self._checkpoint.stat().st_size if self._checkpoint.exists() else 0
        memory = len(replay) * row_bytes + free_memory() / _MEMORY_MARGIN
        if rows == len(replay) or rows * row_bytes <= min(memory, disk / 2):
            return
        fitting = int(min(memory, disk / 2) / row_bytes)
        lack = f"there is memory for {decimal(int(memory))}"
        if disk / 2 < memory:
            lack = f"saving it needs twice that, where the disk of {self._checkpoint.parent} has {decimal(disk)}"
        fewer = f"--replay-capacity {fitting}" if replay.capacity else f"--steps {step + max(fitting - len(replay), 0)}"
        raise InputError(
            f"a replay of {rows:,} steps would take {decimal(int(rows * row_bytes))}, and {lack}: ask for less than "
            f"{fewer}, make the observations smaller with a wrapper, or go on where there is more space"
        )
