"""The look of every plot, and its PNG."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import style
from matplotlib.figure import Figure

from ...support.files import write_atomically

# The first six are from Okabe and Ito's palette for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255", "#999933", "#000000")
GREY = "#6b7280"

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a dollar sign in a folder's name is only that
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 10,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
    "legend.fontsize": 8,
}


@contextmanager
def plot_style() -> Iterator[None]:
    """Importing bsuite's analysis restyles matplotlib, so this starts again from the defaults."""
    with style.context(["default", _STYLE]):
        yield


def to_png(figure: Figure) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of glyphs that the font lacks, which the tables still spell
        figure.savefig(content, format="png", dpi=160, metadata={"Software": None})
    return content.getvalue()


def save_pictures(folder: Path, drawings: Mapping[str, Callable[[], Figure]]) -> None:
    with plot_style():
        for name, draw in drawings.items():
            write_atomically(folder / name, to_png(draw()))
