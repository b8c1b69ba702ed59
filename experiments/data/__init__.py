"""Readers of the tables, images and arrays that users have. Nothing here loads torch."""

from .dataset import Dataset, Split
from .new_inputs import load_inputs
from .sources import load_dataset
from .tables.reading import read_table
from .tables.table import Table
from .tables.writing import write_table

__all__ = ["Dataset", "Split", "Table", "load_dataset", "load_inputs", "read_table", "write_table"]
