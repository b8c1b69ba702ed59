"""The regression study, and fits to a table. `TableModel` loads on first use, so that `--help` does not load torch."""

from typing import TYPE_CHECKING

from ...support.exports import lazy_exports

if TYPE_CHECKING:
    from .table.model import TableModel

__all__ = ["TableModel"]

__getattr__, __dir__ = lazy_exports(__name__, TableModel=".table.model")
