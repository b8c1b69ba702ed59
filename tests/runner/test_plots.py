import pytest
from matplotlib.figure import Figure

from ensembayes.experiments.runner.plots import render, save_pictures
from ensembayes.support import DataWarning


def drawing(title, tick):
    figure = Figure(figsize=(1.5, 1))
    figure.subplots().set_title(title)
    figure.axes[0].bar([tick], [1])
    return figure


def test_characters_that_no_font_has_are_named_once(tmp_path):
    # Unicode leaves these unassigned, so that no machine has a font for them.
    drawings = {"a.png": lambda: drawing("é\n\u0378", "a"), "b.png": lambda: drawing("\u0378", "\u0379")}
    with pytest.warns(DataWarning, match=r"no installed font has \\u0378, \\u0379, so") as caught:
        save_pictures(tmp_path, drawings)
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
def test_another_installed_font_draws_what_the_usual_one_lacks(caplog):
    figure = drawing("ⓐ", "ⓑ")  # in STIX, which comes with matplotlib
    render([lambda: figure])
    figure.draw_without_rendering()  # here matplotlib itself warns of a glyph that it cannot draw
    assert not caplog.records
