"""The look of every plot, and its PNG."""

import io
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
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


def save_pictures(folder: Path, drawings: Mapping[str, Callable[[], Figure]]) -> None:
    for name, png in zip(drawings, render(drawings.values()), strict=True):
        write_atomically(folder / name, png)


def render(drawings: Iterable[Callable[[], Figure]]) -> list[bytes]:
    """A PNG of each. Importing bsuite's analysis restyles matplotlib, so the style starts again from the defaults."""
    pngs, undrawn = [], set()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # named once below
        for draw in drawings:
            undrawn |= _choose_fonts(figure := draw())
            pngs.append(to_png(figure))
    if undrawn:
        names = listing((printable(character) for character in sorted(undrawn)), most=40)
        warn(DataWarning, f"no installed font has {names}, so plots show boxes: install one that does, such as Noto")
    return pngs


def to_png(figure: Figure) -> bytes:
    figure.savefig(content := io.BytesIO(), format="png", dpi=160, metadata={"Software": None})
    return content.getvalue()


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
