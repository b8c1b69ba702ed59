import numpy as np
import pytest

from ensembayes.experiments.data import read_table
from ensembayes.experiments.regression.table.encoding import NumberColumn, choose_features, encode


def encoded(path, fitted=None):
    table = read_table(path)
    features, left_out = choose_features(table, table.names, np.arange(fitted or len(table)))
    return encode(features, table), left_out


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-200, 0), (1e200, 0), (1, 1e12)])
def test_numbers_are_standardised_on_any_scale(scale, shift):
    values = scale * np.array([1.0, 3.0, 1.0, 3.0]) + shift
    column = NumberColumn.of("x", values)
    np.testing.assert_allclose(column.standardised(values), [-1, 1, -1, 1], rtol=1e-3)
    np.testing.assert_allclose(column.restored(column.standardised(values)), values)


def test_held_out_rows_do_not_shape_the_scaling(write_csv):
    inputs, _ = encoded(write_csv({"x": [1, 3, 1, 3, 102, 1e90]}), fitted=4)
    assert inputs.flatten().tolist() == [-1, 1, -1, 1, 100, 1e6]


def test_an_empty_number_becomes_the_mean_and_is_flagged(write_csv):
    inputs, _ = encoded(write_csv({"x": [1, "", 3, "NA"], "z": [0, 0, 2, 2]}))
    assert inputs.tolist() == [[-1, 0, -1], [0, 1, -1], [1, 0, 1], [0, 1, 1]]


def test_categories_ignore_case_count_empty_as_one_and_warn_of_a_new_one(write_csv):
    path = write_csv({"soil": ["clay", "Clay", "sand", "", "peat"], "z": [0, 0, 2, 2, 1]})
    with pytest.warns(UserWarning, match="column soil: no fitted row has 'peat'"):
        inputs, _ = encoded(path, fitted=4)
    assert inputs[:, :3].tolist() == [[0, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0], [0, 0, 0]]


def test_useless_columns_are_left_out_with_their_reason(write_csv):
    rows = range(12)
    columns = {
        "ID": rows,
        "PatientId": [7 * row for row in rows],
        "name": [f"person {chr(97 + row)}" for row in rows],
        "unit": ["m"] * 12,
        "g": [9.81] * 12,
        "notes": [""] * 12,
        "year": [2000 + row for row in rows],
        "site_id": [10, 20, 900] * 4,
    }
    with pytest.warns(UserWarning, match="left out column"):
        inputs, left_out = encoded(write_csv(columns))
    assert left_out == {
        "ID": "names the rows",
        "PatientId": "names the rows",
        "name": "has too many different texts (12) to be a category",
        "unit": "is constant",
        "g": "is constant",
        "notes": "is empty",
    }
    assert (np.diff(inputs[:, 0]) > 0).all()
    assert inputs[:3, 1:].tolist() == np.eye(3).tolist()


@pytest.mark.parametrize(("name", "step"), [("LIPID", 1), ("index", 0.5)])
def test_a_measurement_is_not_taken_for_an_id(write_csv, name, step):
    inputs, left_out = encoded(write_csv({name: [step, 3 * step], "z": [0, 1]}))
    assert (inputs[:, 0].tolist(), left_out) == ([-1, 1], {})


def test_a_gap_that_the_fit_never_saw_is_warned_of(write_csv):
    with pytest.warns(UserWarning, match="line 4, column x is empty, as no fitted row is"):
        inputs, _ = encoded(write_csv({"x": [1, 3, ""], "z": [0, 2, 1]}), fitted=2)
    assert inputs[:, 0].tolist() == [-1, 1, 0]


@pytest.mark.parametrize(
    "text",
    [
        "day;y\n31.01.2019;1,25\n28.02.2019;3,5\n",
        "town;kind;Price, EUR\nUlm;flat;1,25\nKiel;loft;3,5\n",
        "town\tkind\ty\nUlm\tflat\t1,25\nKiel\tloft\t3,5\n",
        "codes,y\n10;20;30,1.25\n40;50;60,3.5\n",
    ],
)
def test_a_lone_column_of_numbers_is_not_split_at_the_wrong_mark(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    table = read_table(tmp_path / "table.csv")
    assert table.numbers(table.names[-1]).tolist() == [1.25, 3.5]
