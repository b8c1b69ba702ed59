"""What every part needs: errors, files, progress, settings, devices and saved state. Importing it loads no torch."""

from .errors import (
    ConvergenceWarning,
    DataWarning,
    EnsembayesError,
    FolderError,
    InputError,
    MissingFileError,
    PerformanceWarning,
    ResumeWarning,
    UnreachableError,
)

__all__ = [
    "ConvergenceWarning",
    "DataWarning",
    "EnsembayesError",
    "FolderError",
    "InputError",
    "MissingFileError",
    "PerformanceWarning",
    "ResumeWarning",
    "UnreachableError",
]
