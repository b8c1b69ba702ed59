"""The look of every plot, and its PNG."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from matplotlib import font_manager, style
from matplotlib.figure import Figure
from matplotlib.text import Text

from ...support.errors import DataWarning, warn
from ...support.files import write_atomically
from ...support.messages import listing, printable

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
_NO_CHARACTER = 0xFFFF  # a font that has this draws boxes for everything
_undrawn: ContextVar[set[str]] = ContextVar("undrawn")


@contextmanager
def plot_style() -> Iterator[None]:
    """Importing bsuite's analysis restyles matplotlib, so this starts again from the defaults."""
    with style.context(["default", _STYLE]), _one_font_warning():
        yield


def to_png(figure: Figure) -> bytes:
    content = io.BytesIO()
    with _one_font_warning() as undrawn, warnings.catch_warnings():
        if lacking := _choose_fonts(figure):
            undrawn |= lacking
            warnings.simplefilter("ignore", UserWarning)  # matplotlib would warn of each glyph
        figure.savefig(content, format="png", dpi=160, metadata={"Software": None})
    return content.getvalue()


def save_pictures(folder: Path, drawings: Mapping[str, Callable[[], Figure]]) -> None:
    with plot_style():
        for name, draw in drawings.items():
            write_atomically(folder / name, to_png(draw()))


@contextmanager
def _one_font_warning() -> Iterator[set[str]]:
    """Collects the characters that no font has. Only the outermost use warns."""
    undrawn = _undrawn.get(set())
    token = _undrawn.set(undrawn)
    try:
        yield undrawn
    finally:
        _undrawn.reset(token)
    if undrawn and _undrawn.get(None) is None:
        names = listing((printable(character) for character in sorted(undrawn)), most=40)
        warn(DataWarning, f"no installed font has {names}, so plots show boxes: install one that does, such as Noto")


def _choose_fonts(figure: Figure) -> set[str]:
    """Gives each text the installed fonts that its characters need, and returns the characters that none has."""
    for axes in figure.axes:  # ticks get their texts only when asked
        axes.get_xticklabels(which="both")
        axes.get_yticklabels(which="both")
    undrawn: set[str] = set()
    for text in figure.findobj(Text):
        lacking = set(text.get_text() if text.get_visible() else "") - {"\n"}
        font, families = text.get_fontproperties().copy(), list(text.get_fontfamily())
        if lacking and (lacking := lacking - _characters(font_manager.findfont(font))):
            for family, path in _installed_fonts().items():
                if found := lacking & _characters(path):
                    families, lacking = [*families, family], lacking - found
                if not lacking:
                    break
            text.set(fontfamily=families, fontweight="normal" if len(families) > 1 else text.get_fontweight())
        undrawn |= lacking
    return undrawn


@cache
def _installed_fonts() -> dict[str, str]:
    """Each family's regular font. matplotlib's own list lacks those installed since its first use."""
    manager = font_manager.fontManager
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):  # such as a font of bitmaps
            manager.addfont(path)
    regular = (font for font in manager.ttflist if (font.style, font.weight) == ("normal", 400))
    return {font.name: font.fname for font in sorted(regular, key=lambda font: (font.name, font.fname))}


@cache
def _characters(path: str) -> frozenset[str]:
    with suppress(OSError, RuntimeError):  # the font is gone, or damaged
        if not (font := font_manager.get_font(path)).get_char_index(_NO_CHARACTER):
            return frozenset(map(chr, font.get_charmap()))
    return frozenset()
