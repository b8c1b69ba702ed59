"""The regression study, and fits to a table. `TableModel` loads on first use, so that `--help` does not load torch."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .table_model import TableModel

__all__ = ["TableModel"]


def __getattr__(name: str) -> Any:
    if name != "TableModel":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .table_model import TableModel

    return TableModel
