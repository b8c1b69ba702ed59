"""Every episode's return. It is no CSV, since bsuite's loader complains of any beside its own."""

from collections.abc import Sequence
from pathlib import Path

from ....support.files import naming, write_atomically

RETURNS_NAME = "returns.tsv"
RETURNS_HEADER = "episode\tsteps\tepisode_return"


class ReturnsFile:
    """It grows by appending, so a long run does not write its whole past again at each checkpoint."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / RETURNS_NAME
        self._waiting: list[str] = []

    def begin(self, episodes: int, replayed: Sequence[tuple[int, float]]) -> None:
        """Hold the first `episodes` alone. Their steps and returns are `replayed`, if all are, or else the file's."""
        if len(replayed) == episodes:
            lines = [_line(episode, *row) for episode, row in enumerate(replayed, 1)]
        else:
            numbered = ((line.partition("\t")[0], line) for line in whole_lines(self._path))
            lines = [line for number, line in numbered if number.isdecimal() and int(number) <= episodes]
        # An attempt that fails in its first episode must leave nothing that passes for results.
        if lines or self._path.exists():
            self._write(lines)

    def _write(self, lines: list[str]) -> None:
        write_atomically(self._path, "\n".join([RETURNS_HEADER, *lines, ""]))

    def add(self, episode: int, steps: int, episode_return: float) -> None:
        self._waiting.append(_line(episode, steps, episode_return))

    def flush(self) -> None:
        if not self._path.exists():
            self._write([])
        if self._waiting:
            with naming(self._path), self._path.open("a", encoding="utf-8", newline="\n") as file:
                file.write("\n".join([*self._waiting, ""]))
            self._waiting = []


def whole_lines(path: Path) -> list[str]:
    """A kill may have cut the last line. A missing file has none."""
    return path.read_text(encoding="utf-8", errors="replace").split("\n")[:-1] if path.is_file() else []


def _line(episode: int, steps: int, episode_return: float) -> str:
    return f"{episode}\t{steps}\t{episode_return!r}"
