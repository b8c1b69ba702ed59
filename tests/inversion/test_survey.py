import pytest
import torch

from ensembayes.experiments.inversion.seismic.layers import LayerPrior, travel_times
from ensembayes.experiments.inversion.seismic.survey import Survey
from ensembayes.experiments.inversion.settings import SeismicSettings

PRIOR = LayerPrior.of(SeismicSettings(prior_depth=(200, 500), prior_velocity=(2000, 2500), noise_sd=(0.02,)))
CLEAN = "x,t1,t2\n0,0.21,0.45\n400,,0.47\n1200,0.19,0.44\n"


@pytest.fixture
def read(tmp_path):
    def of_text(text):
        (tmp_path / "picks.csv").write_bytes(text.encode())
        return Survey.read(tmp_path / "picks.csv", PRIOR)

    return of_text


def test_travel_times_go_down_and_back():
    assert travel_times(PRIOR.mean).tolist() == pytest.approx([0.2, 0.44])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffLine 7;;\r\n;;\r\nX (m);T1;T2\r\n0;0,21;0,45\r\n400;;0,47\r\n;;\r\n1.200;0,19;0,44\r\n",
        CLEAN.replace(",,", ",NA,").replace(",", "\t"),
        "site,x,t1,t2,remarks\nA,0,0.21,0.45,\nB,400,,0.47,\nC,1200,0.19,0.44,\n",
    ],
    ids=["clean", "german", "tabs", "text columns"],
)
def test_a_survey_is_read_as_spreadsheets_save_it(read, text):
    survey = read(text)
    assert survey.positions.tolist() == [0, 400, 1200]
    assert survey.times.nan_to_num(-1).tolist() == [[0.21, 0.45], [-1, 0.47], [0.19, 0.44]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,t1\n0,0.2\n1,0.2\n", "a position and then 2 times"),
        ("t1,t2,X (m)\n0.2,0.4,0\n0.2,0.4,1\n", r"put the position, X \(m\), first"),
        (CLEAN.replace("x,", "x_km,"), "from km to metres"),
        (CLEAN.replace("400", ""), "line 3, column x: the position is empty"),
        (CLEAN.replace("0.47", "0.4o"), "line 3, column t2: '0.4o' is not"),
        (CLEAN.replace("0.47", "-999"), "line 3, column t2: the time -999 is negative"),
        (CLEAN.replace("0.47", "470"), "line 3, column t2: .* divide milliseconds"),
        (CLEAN.replace("0.19,0.44", "0.44,0.19"), "line 4, column t2: the times decrease, from 0.44 to 0.19"),
        ("x,t1,t2\n0,0.21,0.2\n1,0.22,0.2\n", "the times decrease"),
        ("x,t1,t2\n0,0.2,\n1,0.2,\n", "column t2 has no picks"),
        ("x,t1,t2\n0,0.0002,0.0004\n1,0.0002,0.0004\n", "far below"),
    ],
)
def test_a_faulty_survey_is_named(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_fall_that_noise_explains_is_kept_with_a_warning(read):
    with pytest.warns(UserWarning, match=r"line 4, column t2: .*\(1 in all\) are taken as noise"):
        assert read(CLEAN.replace("0.19,0.44", "0.33,0.32")).times[2].tolist() == [0.33, 0.32]


def test_a_generated_survey_has_its_noise_and_reads_back(tmp_path):
    survey = Survey.generated(400, PRIOR, seed=0)
    noise = (survey.times - travel_times(survey.truth)) / 0.02
    assert noise.square().nanmean().sqrt() == pytest.approx(1, abs=4 / (2 * 800) ** 0.5)
    survey.write(tmp_path / "survey.csv")
    torch.testing.assert_close(Survey.read(tmp_path / "survey.csv", PRIOR).times, survey.times, equal_nan=True)


def test_kilometres_and_a_missing_header_are_named_and_site_names_are_passed_over(read):
    with pytest.raises(ValueError, match="from km to metres"):
        read(CLEAN.replace("x,", "distance(km),"))
    with pytest.raises(ValueError, match="header"):
        read("A,0,0.21,0.45\nB,400,0.2,0.47\nC,1200,0.19,0.44\n")
    assert len(read("site,x,t1,t2\n0 N,0,0.21,0.45\n1 N,400,0.2,0.47\n").positions) == 2
