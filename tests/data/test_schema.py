import re
import shlex
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ensembayes.experiments.data import load_dataset, read_table
from ensembayes.experiments.data.tables.columns import NumberColumn, encode
from ensembayes.experiments.data.tables.reading import open_table
from ensembayes.experiments.data.tables.schema import Schema
from ensembayes.experiments.data.tables.totals import without_totals
from ensembayes.support import DataWarning, InputError

X = [3.5, 1.25, 8.0, 2.0, 9.5, 4.0, 7.75, 6.0, 5.5, 0.5, 2.5, 8.25]
ROWS = range(len(X))
NAN = np.nan


@pytest.fixture
def read(write):
    """A column `c` beside `x` and the target. Gives the schema, the features, and the warnings' text."""

    def schema_of(cells, types=(), missing=(), name="c", fitted=None):
        rows = (f'"{cell}"\t{X[row % 12]}\t{X[-row % 12]}' for row, cell in enumerate(cells))
        table = read_table(write("t.tsv", "\n".join([f"{name}\tx\ty", *rows])))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.simplefilter("ignore", ResourceWarning)
            schema = Schema(table, types, missing)
            features = schema.features("y", np.arange(fitted or len(table)))
        return schema, features, " ".join(str(each.message) for each in caught)

    return schema_of


@pytest.fixture
def new(write):
    return lambda cells, others="1": read_table(write("new.tsv", "c\tx\n" + "".join(f"{c}\t{others}\n" for c in cells)))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["?", "?", "?", "7", "?", "9", "?"], [NAN, NAN, NAN, 7, NAN, 9, NAN]),
        (["1.5", ".", "--", "2", "3", "NA", "4"], [1.5, NAN, NAN, 2, 3, NAN, 4]),
        (["5kg", "6 kg", "?", "7.5kg", "0"], [5, 6, NAN, 7.5, 0]),
        (["$1,200.50", "-$3", "$40"], [1200.5, -3, 40]),
        (["1.200,5 €", "3 €", "40,25 €"], [1200.5, 3, 40.25]),
        (["R$ 5", "R$ 70", "R$ 9"], [5, 70, 9]),
        (["5/day", "7/DAY", "12/day"], [5, 7, 12]),
        (["1 year", "2 years", "7 years"], [1, 2, 7]),
        (["5 l/100km", "7.5 l/100km"], [5, 7.5]),
        (["5%", "85 %", "0.7%", "2.%"], [0.05, 0.85, 0.007, 0.02]),
        (["?", ".", "1", "2"], [NAN, NAN, 1, 2]),
        ([0, 1, 2, 5, 10, 50, 100] * 2, None),
        ([0, 0, 0, 101, 102, 104], None),
        ([2460000.25, 2460000.5, 2460000.75], None),
        (range(58, 73), None),
        ([0, *(x * 1e-19 for x in X)], None),
        (["50 m2", "75 m2", "20 m2"], [50, 75, 20]),
        (["-3°C", "12°C", "4.5°C"], [-3, 12, 4.5]),
        (range(1990, 2020), None),
        ([1_700_000_000 + row for row in range(30)], None),
    ],
)
def test_numbers_are_told_by_their_values(read, cells, values):
    schema, (column, _), warned = read(cells)
    np.testing.assert_array_equal(column.values(schema.table), values or cells)
    assert not warned


CHROMOSOMES = [*map(str, range(1, 23)), "X", "Y"] * 3
GENOTYPES = ["AaBb", "AABB", "aabb", "AaBb"]


@pytest.mark.parametrize(
    ("name", "cells", "flag", "expected"),
    [
        ("dose", range(1, 61), "--column dose=number", range(1, 61)),
        ("age in years", range(18, 60), "--column 'age in years'=number", range(18, 60)),
        ("Nr", [5001 + 7 * row % 24 for row in range(24)], "--column Nr=ignore", None),
        ("case", [0, 1, 2, 4, 5, 6, 7, 11, 12, 13, 14, 15], "--column case=ignore", None),
        ("n", [*range(1, 9), "", *range(9, 14), 13], "--column n=ignore", None),
        ("Index", [100, 103, 101, 109], "--column Index=number", [100, 103, 101, 109]),
        ("chr", CHROMOSOMES, "--column chr=category", set(CHROMOSOMES)),
        ("c", ["4", "not known", "9", "ND", "7", "8"], "--missing 'not known' --missing ND", [4, NAN, 9, NAN, 7, 8]),
        ("c", ["0", "1", "2", "3+"], "--column c=category", {"0", "1", "2", "3+"}),
        ("c", ["0", "1", "2", "++"], "--column c=category", {"0", "1", "2", "++"}),
        ("c", [3, -9999, 5, 4, -9999], "--missing=-9999", [3, NAN, 5, 4, NAN]),
        ("c", [1, 2, 99, 3, 4, 5, 99], "--column c=number", [1, 2, 99, 3, 4, 5, 99]),
        ("c", [-1, 30, 31, 33, 34, -1, 70], "--missing=-1", [NAN, 30, 31, 33, 34, NAN, 70]),
        ("c", [f"CHF {10 * x}" for x in X], "--column c=number", [10 * x for x in X]),
        ("c", [f"{row}:30" for row in ROWS], "--column c=ignore", None),
        ("c", [f"t{row % 101}" for row in range(303)], "--column c=category", {f"t{n}" for n in range(101)}),
        ("c", GENOTYPES, "--column c=category:match-case", set(GENOTYPES)),
        ("c", ["yes", "YES", "no"], "--column c=category:ignore-case", {"yes", "no"}),
        ("c", ["25/03/40", "25/03/99"], "--column c=date:1920", [-10874, 10675]),
        ("c", ["25/03/40", "25/03/45"], "--column c=date:1920", [-10874, -9048]),
        ("c", ["01/02/1970", "02/01/1970"], "--column c=date:month-first", [1, 31]),
    ],
)
def test_two_readings_stop_with_the_flag_that_decides(read, refused, name, cells, flag, expected):
    refused(f"column {name}\\b.* {re.escape(flag)}", read, cells, name=name)
    option, *words = shlex.split(flag.replace("--missing=", "--missing ").replace(" --missing", ""))
    schema, (column, *_), warned = read(cells, *([words] if option == "--column" else [(), words]), name=name)
    assert not warned
    if expected is None:
        assert column.name == "x"
    elif isinstance(expected, set):
        assert set(column.categories) == expected
        assert encode([column], schema.table, scaled=False).any(axis=0).all()
    else:
        np.testing.assert_array_equal(column.values(schema.table), expected)


def test_one_line_names_the_doubts_of_several_columns(refused):
    frame = pd.DataFrame({"day": range(72), "chr": CHROMOSOMES, "x": X * 6, "label": ["a", "b"] * 36})
    refused("--column day=number.*--column chr=category", load_dataset, frame)
    assert len(load_dataset(frame, column=["day=number", "chr=category"]).feature_names) == 26
    assert load_dataset(frame[["day", "label"]]).feature_names == ["day"]


def test_letter_case_can_tell_labels_and_new_cells_apart(read, new, refused):
    frame = pd.DataFrame({"x": X, "label": GENOTYPES * 3})
    refused("column label has 'AaBb' and 'AABB'", load_dataset, frame)
    assert set(load_dataset(frame, column=["label=category:match-case"]).class_names) == set(GENOTYPES)
    _, (column, _), _ = read(GENOTYPES, ["c=category:match-case"])
    with pytest.warns(DataWarning, match="no fitted row has 'AAbb'"):
        assert encode([column], new(["AABB", "AAbb"]), scaled=False).tolist() == [[1, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    ("cells", "categories", "said"),
    [
        (["NA", "", "FR", "NA"], ["", "FR", "NA"], ""),
        (["+", "-", "0", "+"], ["+", "-", "0"], ""),
        (["clay", "Clay", "sand", "clay."], ["clay", "sand"], "read 'Clay' as 'clay'"),
        (["1st", "2nd", "3rd", "3rd"], ["1st", "2nd", "3rd"], ""),
        (["USD 5", "USD 7", "USD 5"], ["usd 5", "usd 7"], ""),
        (["5kg", "300g", "2kg", "800g"], ["2kg", "300g", "5kg", "800g"], ""),
        (["E11.9", "E10.1", "E11.9"], ["e10.1", "e11.9"], ""),
        (["1", "2", "X", "Y"], ["1", "2", "X", "Y"], ""),
        (["#1", "#2", "#1"], ["#1", "#2"], ""),
        (["18-25", "26-40", "18-25"], ["18-25", "26-40"], ""),
    ],
)
def test_categories_are_told_by_their_values(read, cells, categories, said):
    _, (column, _), warned = read(cells)
    assert column.categories == categories
    assert said in warned
    assert bool(said) == bool(warned)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("id", [row + 1 for row in ROWS], "names the rows"),
        ("index", ROWS, "names the rows"),
        ("c", [0, 5.55e-17, -1.1e-16], "is constant"),
        ("PatientId", [7919 * row % 1000 for row in ROWS], "names the rows"),
        ("who", [f"person {chr(97 + row)}" for row in ROWS], "names the rows"),
        ("c", [0.3, 0.1 + 0.2] * 3, "is constant"),
        ("c", [0.3, float(np.float32(0.3))] * 3, "is constant"),
        ("c", ["m"] * 4, "is constant"),
        ("c", [""] * 4, "is empty"),
    ],
)
def test_a_useless_column_is_left_out_aloud(read, name, cells, reason):
    schema, features, warned = read(cells, name=name)
    assert (schema.left_out, [each.name for each in features]) == ({name: reason}, ["x"])
    assert f"--column {name}=" in warned


@pytest.mark.parametrize(
    ("name", "cells"), [("LIPID", [1, 30, 7]), ("index", [0.5, 1.5, 2.5]), ("index", [0, 1, 7] * 4)]
)
def test_a_measurement_is_not_taken_for_an_id(read, name, cells):
    schema, (column, _), _ = read(cells, name=name)
    assert column.values(schema.table).tolist() == cells


def test_the_flags_overrule_every_guess(read):
    for types, missing, cells, expected in [
        (["C=number"], [], ROWS, [[row] for row in ROWS]),
        (["c=date:year-first"], [], ["70-01-02", "70-02-01"], [[1], [31]]),
        (["c=category"], [], [10, 20, 10], [[1, 0], [0, 1], [1, 0]]),
        (["c=number"], [], ["B12", "B3", "4"], [[12], [3], [4]]),
        ([], ["-9999"], ["2", "-9999.0", "4", "-9999"], [[2, 0], [3, 1], [4, 0], [3, 1]]),
        ([], ["na"], ["NA", "", "FR"], [[1, 0], [1, 0], [0, 1]]),
        (["c=number:decimal-comma"], [], ["1.234", "2.500"], [[1234], [2500]]),
        (["c=date:month-first"], [], ["01/02/1970", "02/01/1970"], [[1], [31]]),
        (["c=date:day-first:1960"], [], ["01/02/70", "01/01/59"], [[31], [32507]]),
        (["c=date"], [], ["19700102", "19700201"], [[1], [31]]),
    ]:
        schema, (column, _), warned = read(cells, types, missing)
        assert (encode([column], schema.table, scaled=False).tolist(), warned) == (expected, "")
    assert read([1, 5, 2], ["c=ignore"])[0].left_out == {"c": "as asked"}


@pytest.mark.parametrize(
    ("cells", "types", "message"),
    [
        (["1", "2", "1O", "4"], [], "line 4, column c: '1O' stands among numbers .* --column c=category"),
        (["5k", "800", "7k", "9k", "2k"], [], "'800' stands among numbers such as '5k'"),
        (["5%", "85", "7%", "9%"], [], "'85' stands among numbers such as '5%'"),
        (["5kg", "6kg", "7kg", "300g"], [], "'300g' stands among numbers such as '5kg'"),
        ([f"{x} {['kg', 'lb'][row % 2]}" for row, x in enumerate(X)], [], "'1.25 lb' stands among"),
        (["1", "2", "inf", "4"], [], "'inf' stands among"),
        (["1", "2", "X", "4"], ["c=number"], "'X' is not a finite number.* --missing X"),
        (["01/01/2024", "01/02/2024"], [], "line 3, .* month first.* --column c=date:day-first"),
        (["2024-02-30", "2024-03-01", "2024-03-02"], [], "'2024-02-30' is not a date like"),
        (["21-01-01", "22-06-15", "23-12-28"], [], "date:day-first or --column c=date:year-first"),
        (["31/01/2024", "01/02/2024", "now"], [], "'now' is not a date like .* --missing now"),
        (["45000", "45001"], ["c=date"], "'45000' is not a date"),
        (["1", "5"], ["c=float"], "--column takes NAME=TYPE"),
        (["1", "5"], ["c=number:1920"], "--column takes NAME=TYPE"),
        (["1", "5"], ["d=number"], "no column 'd'"),
    ],
)
def test_a_refusal_names_its_cure(read, cells, types, message):
    with pytest.raises(InputError, match=message):
        read(cells, types)


@pytest.mark.parametrize(
    ("first", "second", "hours"),
    [
        ("1970-01-02", "1970-01-31", 0),
        ("1970-01-02T06:00:00Z", "1970-01-31 08:00+02:00", 6),
        ("02.01.1970", "31.01.1970", 0),
        ("02/01/1970 18:00", "31/01/1970 18:00", 18),
        ("1/2/70 6:00 PM", "1/31/70 6:00 PM", 18),
        ("1970-W01-5", "1970-W05-6", 0),
        ("2-Jan-70", "31-Jan-70", 0),
        ("January 2, 1970", "January 31, 1970", 0),
    ],
)
def test_dates_read_the_same_however_they_were_saved(read, first, second, hours):
    schema, (column, _), _ = read([first, "?", second])
    np.testing.assert_array_equal(column.values(schema.table), np.array([1, NAN, 30]) + hours / 24)


@pytest.mark.parametrize("years", [(1955, 1968, 1969, 1999), (1995, 2005, 2024), (1955, 1960), (2000, 2003)])
def test_two_digit_years_stay_together(read, years):
    schema, (column, _), warned = read([f"25/03/{year % 100:02}" for year in years])
    assert column.values(schema.table).tolist() == [np.datetime64(f"{year}-03-25").astype(int) for year in years]
    assert not warned


@pytest.mark.parametrize(
    ("cells", "fresh", "others", "values"),
    [
        (["1.200.000", "750.000", "90.500"], ["300.000"], "1", [300_000]),
        (["1,200,000", "750,000", "90,500"], ["300,000"], "1", [300_000]),
        (["1.5", "2.25", "3"], ["1.234"], "1", [1.234]),
        (["1.5", "2.25", "3"], ["1,234"], "0,5", [1.234]),
        (["1,5", "2,25", "3"], ["2.5", "1.234"], "1", [2.5, 1.234]),
        (["5 kg", "7 kg", "?"], ["20kg", "3", "?"], "1", [20, 3, NAN]),
        (["02/01/1970", "31/01/1970"], ["03/02/1970"], "1", [33]),
        (["01/02/1970", "01/31/1970"], ["02-03-1970"], "1", [33]),
        (["25/03/1940", "25/03/1999"], ["01/01/45"], "1", [-9131]),
        (["02/01/1970", "31/01/1970"], ["1970-02-03"], "1", [33]),
        (["25/03/55", "25/03/70", "25/03/99"], ["01/01/68"], "1", [-731]),
    ],
)
def test_a_new_file_is_read_by_the_fitted_schema(read, new, cells, fresh, others, values):
    _, features, _ = read(cells)
    read_as = encode(features, new(fresh, others), scaled=False)
    gaps = read_as[:, 1] if features[0].flags_gaps else 0
    np.testing.assert_array_equal(np.where(gaps, NAN, read_as[:, 0]), values)


@pytest.mark.parametrize(
    ("cells", "fresh", "message"),
    [
        (["1.5", "2.25", "3"], "2,125", "could be 2125 or 2.125"),
        (["5 kg", "7 kg"], "300 g", "write one like 12kg"),
        (["5%", "87%"], "50", "could be 50 or 0.5"),
    ],
)
def test_a_new_cell_that_the_schema_would_misread_is_refused(read, new, cells, fresh, message):
    with pytest.raises(InputError, match=message):
        encode(read(cells)[1], new([fresh]), scaled=False)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-200, 0), (1e200, 0), (1, 1e12)])
def test_numbers_are_standardised_on_any_scale(scale, shift):
    values = scale * np.array([1.0, 3.0, 1.0, 3.0]) + shift
    column = NumberColumn("x").fitted(values)
    np.testing.assert_allclose(column.standardised(values), [-1, 1, -1, 1], rtol=1e-3)
    np.testing.assert_allclose(column.restored(column.standardised(values)), values)


@pytest.mark.parametrize(
    ("cells", "inputs", "said"),
    [
        ([1, 3, 1, 3, 102, 1e90], [[-1], [1], [-1], [1], [100], [1e6]], None),
        ([1, "", 3, "NA", 4], [[-1, 0], [0, 1], [1, 0], [0, 1], [2, 0]], None),
        ([1, 3, 1, 3, ""], [[-1], [1], [-1], [1], [0]], "line 6, column c is empty, as no fitted row is"),
        (["a", "a", "b", "", "peat"], [[0, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0], [0, 0, 0]], "no fitted row has"),
    ],
)
def test_only_fitted_rows_shape_the_encoding(read, recwarn, cells, inputs, said):
    schema, (column, _), _ = read(cells, fitted=4)
    assert encode([column], schema.table, scaled=True).tolist() == inputs
    assert [said in str(each.message) for each in recwarn] == [True] * bool(said)


def test_the_schema_has_a_line_for_each_column(write):
    text = (
        ",day,mass,soil,label\n0,31/01/2024,5kg,clay,a\n1,01/02/2024,?,sand,b\n2,02/02/2024,7.5kg,,a\n3,,6kg,clay,b\n"
    )
    assert [line.split() for line in load_dataset(write("t.csv", text)).schema.splitlines()[1:]] == [
        line.split()
        for line in (
            "column type missing values",
            "Unnamed: 0 ignore counts the rows",
            "day date 1 2024-01-31 to 2024-02-02, day first",
            "mass number 1 5kg to 7.5kg",
            "soil category 1 2: clay, sand",
            "label category (label) 0 2: a, b",
        )
    ]


@pytest.mark.parametrize(
    ("cells", "is_feature"),
    [
        (["2024-01-01", "2024-01-02", "2024-01-05"] * 4, True),
        (["north", "south"] * 6, True),
        (range(2000, 2012), True),
        ([7, 3, 9] * 4, True),
        (range(12), False),
        ([*range(6)] * 2, False),
        ([5 * row % 12 * 3 for row in ROWS], False),
        (range(1600, 1640), False),
        ([3, 3, 0, 9, 7, 7, 1, 5], False),
    ],
)
def test_an_unnamed_first_column_is_a_feature_unless_it_is_an_index(read, cells, is_feature):
    _, features, warned = read(cells, name="")
    assert (len(features), warned) == (1 + is_feature, "")


@pytest.mark.parametrize("place", [0, 5, 12])
@pytest.mark.parametrize("label", ["", "Gesamt", "13"])
def test_a_row_that_may_be_a_sum_goes_only_if_asked(write, refused, place, label):
    rows = [f"{row + 1},{x},${round(100 * x) - 70}" for row, x in enumerate(X)]
    rows.insert(place, f"{label},{sum(X)},${round(100 * sum(X)) - 840}")
    table = open_table(write("t.csv", "\n".join(["n,x,cost", *rows]).replace("$-", "-$")), False)
    refused(f"line {place + 2} may be the sum .* --totals drop or --totals keep", without_totals, table)
    assert len(without_totals(table, totals="keep")) == 13
    with pytest.warns(DataWarning, match=f"left out the totals on line {place + 2}"):
        assert without_totals(table, totals="drop").numbers("x").tolist() == X


@pytest.mark.parametrize(("label", "excess"), [("Subtotal", 0), ("East Total", 0), ("total knee", 3)])
def test_subtotals_get_a_warning(write, recwarn, label, excess):
    rows = []
    for group in X[:4], X[4:8], X[8:]:
        rows += [*(f"a,{x}" for x in group), f"{label},{sum(group) + excess}"]
    table = open_table(write("t.csv", "\n".join(["n,x", *rows])), False)
    assert (len(without_totals(table, totals="keep")), len(recwarn)) == (15, 0)
    assert len(without_totals(table)) == 15
    assert [bool(re.search("subtotals on line 6, 11.* 16 ", str(each.message))) for each in recwarn] == [True] * (
        not excess
    )


def test_a_labelled_sum_is_plain(write):
    path = write("t.csv", "n,x\n" + "".join(f"a,{x}\n" for x in X) + f"Total:,{sum(X)}\n")
    with pytest.warns(DataWarning, match="left out the totals on line 14"):
        assert read_table(path).numbers("x").tolist() == X


@pytest.mark.parametrize(
    ("rows", "footer", "kept"),
    [
        ([f"a,2020,{x},{10 * x}" for x in X], ["World,2020,4.9,587.5"], 12),
        ([f"a,2020,{x},{10 * x}" for x in X], ["Sum,,58.75,587.5", "Mean,,4.9,49"], 12),
        ([f"a,2020,{x - 4.73:.2f},{5.13 - x:.2f}" for x in X], [",,1.99,2.81"], 12),
        ([f"a,2020,{x},{-3.4e38 if x == 8.25 else x}" for x in X], [], 12),
        ([f"a,2020,{2**row / 2},{3 * 2**row}" for row in ROWS], [], 12),
    ],
)
def test_a_sum_is_found_beside_averages_and_among_signed_numbers(write, recwarn, rows, footer, kept):
    table = open_table(write("t.csv", "\n".join(["land,year,x,y", *rows, *footer])), False)
    assert (len(without_totals(table, totals="drop")), len(recwarn)) == (kept, bool(footer))


@pytest.mark.parametrize("unit", [1e-200, 1e-15, 1e-7, 1, 1e9])
def test_a_sum_is_found_in_any_units(refused, unit):
    values = unit * np.array(X)
    refused("line 14 may be the sum .* delete the row", read_table, pd.DataFrame({"x": [*values, values.sum()]}))


def test_rare_cells_of_r_and_pandas_keep_their_rows(write):
    table = read_table(write("r.txt", '"who" "x" "y"\n"1" "Smith, \\"a\\""  3\n"2" "Li, b" 2 4\n'))
    assert (table.texts("who"), table.texts("x")) == (['Smith, "a"', "Li, b"], ["", "2"])
    assert read_table(write("t.csv", 'x\n1\n""\n3\n')).texts("x") == ["1", "", "3"]
    frame = pd.DataFrame({"t": pd.to_timedelta([1.5, None], "s"), "day": pd.to_datetime([None, "2024-01-31"])})
    table = read_table(frame.set_index([["a", "b"], [7, 8]]))
    assert [table.texts(name) for name in table.names] == [["a", "b"], ["7", "8"], ["1.5", ""], ["", "2024-01-31"]]


@pytest.mark.filterwarnings("error")
def test_chance_does_not_make_a_row_of_sums():
    random = np.random.default_rng(0)
    for draw in (random.normal, random.standard_cauchy, lambda size: random.poisson(0.3, size)) * 40:
        rows = draw(size=(30, 3))
        assert len(read_table(pd.DataFrame(rows.round(2), columns=list("abc")))) == 30


@pytest.mark.parametrize(
    "text",
    [
        '"x" "the y"\n"1" 1.5 "a b"\n"2" 2.5 "c"\n',
        '"x" "the y"\n"1" 1.5 "a b"\n"1.1" 2.5 "c"\n',
        '"x","the y"\n"1",1.5,"a b"\n"2",2.5,"c"\n',
        "x\tthe y\n7\t1.5\ta b\n9\t2.5\tc\n",
        '"x";"the y"\n"1";1,5;"a b"\n"2";2,5;"c"\n',
    ],
)
def test_r_writes_a_header_that_is_one_cell_short(write, text):
    table = read_table(write("t.txt", text))
    assert (table.names, table.numbers("x").tolist(), table.texts("the y")) == (
        ["x", "the y"],
        [1.5, 2.5],
        ["a b", "c"],
    )


@pytest.mark.parametrize(
    "text",
    [
        "5.1,3.5,1.4,setosa\n4.9,3.0,1.3,setosa\n7.0,3.2,4.7,versicolor\n",
        "2024-01-01,5.2\n2024-01-02,4.8\n2024-01-03,6.1\n",
        "ann,5,7\nbo,4,9\ncy,6,8\n",
        "p,x,s\ne,x,s\np,b,y\n",
        "x,y\n4,2,5\n2,3,5\n3,4,5\n",
        "10.38 20.54\n9.5 19.25\n",
        "79kg,$10.38,a\n65kg,$9.50,b\n",
    ],
)
def test_data_do_not_pass_for_a_header(write, refused, text):
    refused("no header .* put a row above the data|put quotes around", read_table, write("t.csv", text))


@pytest.mark.parametrize(
    "text",
    [
        "day;y\n31.01.2019;1,25\n28.02.2019;3,5\n",
        "town;kind;Price, EUR\nUlm;flat;1,25\nKiel;loft;3,5\n",
        "town\tkind\ty\nUlm\tflat\t1,25\nKiel\tloft\t3,5\n",
        "codes,y\n10;20;30,1.25\n40;50;60,3.5\n",
        "land,2019,2020\nPeru,7,1.25\nChad,9,3.5\n",
        "wind speed\n1.25\n3.5\n",
    ],
)
def test_a_last_column_of_numbers_is_found(write, text):
    table = read_table(write("t.csv", text))
    assert table.numbers(table.names[-1]).tolist() == [1.25, 3.5]


def test_labels_keep_their_zeros_and_long_codes_their_digits(write):
    labels = ["01", "001", "1", "007", "12345678901234567", "12345678901234568"]
    text = "x,label\n" + "".join(f"{x},{label}\n" for x, label in zip(X, labels * 2, strict=True))
    assert sorted(load_dataset(write("t.csv", text)).class_names) == sorted(labels)


@pytest.mark.parametrize(
    ("start", "dtype"), [(1_700_000_000, np.float64), (1_700_000_000_000.5, np.float64), (0.1, np.float32)]
)
def test_rows_keep_float64_only_where_float32_would_blur_them(write, start, dtype):
    times, labels = start + 3 * np.arange(20), np.arange(20) % 2
    for source in pd.DataFrame({"time": times, "label": labels}), write("t.npz", {"x": times[:, None], "y": labels}):
        data = load_dataset(source)
        found = np.sort(np.concatenate([data.train.inputs, data.test.inputs]).ravel())
        np.testing.assert_array_equal(found, times.astype(dtype), strict=True)


@pytest.mark.parametrize("kind", ["frame", "indexed frame", "xlsx", "parquet"])
def test_a_frame_a_workbook_and_parquet_read_as_their_csv_does(tmp_path, kind):
    frame = pd.DataFrame(
        {
            "day": pd.date_range("2024-01-30", periods=12),
            "x": [1.125, NAN, *X[2:]],
            "land": ["NA", "FR", None] * 4,
            "wet": [True, False] * 6,
            "label": ["007", "01"] * 6,
        }
    )
    frame.to_csv(tmp_path / "t.csv", index=False)
    source = frame.set_index("day") if kind == "indexed frame" else frame if kind == "frame" else tmp_path / f"t.{kind}"
    if kind == "xlsx":
        frame.to_excel(source, startrow=2, startcol=1, index=False)
    if kind == "parquet":
        frame.to_parquet(source)
    found, expected = load_dataset(source), load_dataset(tmp_path / "t.csv")
    assert (found.fingerprint, found.feature_names) == (expected.fingerprint, expected.feature_names)
    assert found.class_names == ["01", "007"]


def test_a_workbook_is_measured_before_it_is_read(tmp_path, refused):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active["A1"] = book.active["XFD1000000"] = "x"
    book.save(tmp_path / "t.xlsx")
    refused("t.xlsx .* more than 64,000,000 cells", read_table, tmp_path / "t.xlsx")


@given(st.floats(allow_nan=False, allow_infinity=False))
@example(5.875e-14)
@example(1.125e20)
def test_a_frames_float_keeps_its_value(value):
    assert read_table(pd.DataFrame({"x": [value]})).numbers("x").tolist() == [value]


def test_a_frames_numbers_are_not_read_by_a_files_decimal_commas(read):
    _, features, _ = read(["1.200.000", "750,5", "3,5"])
    assert encode(features, read_table(pd.DataFrame({"c": [300.125], "x": [1]})), scaled=False)[0, 0] == 300.125
