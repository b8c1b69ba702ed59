"""Our errors and warnings. Each is also the built-in class that a program would catch or filter."""

import sys
import warnings
from collections.abc import Sequence
from traceback import walk_tb


class EnsembayesError(Exception):
    """A refusal whose message names the cause and the cure. The command line shows it as one line."""


class InputError(EnsembayesError, ValueError):
    """An argument, a setting or a file's content cannot be used."""


class AmbiguityError(InputError):
    """Data can be read in two ways. `former` has the settings for the one that earlier releases took unasked."""

    def __init__(self, message: str, former: Sequence[tuple[str, str]] = ()) -> None:
        super().__init__(message)
        self.former = former


class FolderError(EnsembayesError, FileExistsError):
    """Writing here would destroy a result, or another process is at work here."""


class MissingFileError(EnsembayesError, FileNotFoundError):
    """A file or folder that is needed is not there."""


class UnreachableError(EnsembayesError, ConnectionError):
    """A download failed, or a cluster does not answer."""


class DivergenceError(EnsembayesError, FloatingPointError):
    """The numbers are no longer finite, or no particle with a positive weight is left."""


class ConvergenceWarning(RuntimeWarning):
    """Chains have not mixed, or a fit has not converged, so the result is rough."""


class DataWarning(UserWarning):
    """Part of the data was left out, or was read in a way that its owner should know of."""


class PerformanceWarning(UserWarning):
    """The work will take much longer than it might."""


class ResumeWarning(UserWarning, RuntimeWarning):
    """A run goes on, but perhaps not as a new or unbroken one would."""


def warn(category: type[Warning], message: str) -> None:
    warnings.warn(message, category, stacklevel=3)


def is_refusal(error: BaseException) -> bool:
    """Whether one line says it all: the error is ours, or the system refused memory or a file that we asked for."""
    if isinstance(error, OSError) and error.errno:
        callers = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in walk_tb(error.__traceback__))
        return [name for name in callers if name not in sys.stdlib_module_names][-1:] == ["ensembayes"]
    return isinstance(error, EnsembayesError | MemoryError)
