import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ensembayes.experiments.data import limits, read_table, write_table
from ensembayes.experiments.data.tables.cells import read_number

CLEAN = "x,depth,rock\n1,1200.5,clay\n2,,sand\n3,-0.25,clay\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (CLEAN, [2, 3, 4]),
        (GERMAN, [2, 3, 4]),
        (GERMAN.replace("1200", "1.200"), [2, 3, 4]),
        (GERMAN.replace("1200", "1\N{NO-BREAK SPACE}200").replace("-", "−"), [2, 3, 4]),
        (GERMAN.replace(";", "\t"), [2, 3, 4]),
        (CLEAN.replace("1200.5", '"1,200.5"').replace("-0.25", "-25%"), [2, 3, 4]),
        (CLEAN.replace("1200.5", "１２００．５").replace(",,", ",NA,"), [2, 3, 4]),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), [2, 3, 4]),
        (CLEAN.replace("\n", "\r").rstrip(), [2, 3, 4]),
        (CLEAN.replace(",", " , ").replace("clay", '"clay"'), [2, 3, 4]),
        (CLEAN.replace("x,depth", "X,DEPTH"), [2, 3, 4]),
        (CLEAN.replace("\n", "\n,,\n\n"), [4, 7, 10]),
        ("".join(f",{line},,\n" for line in CLEAN.splitlines()), [2, 3, 4]),
        ("sep=;\n" + GERMAN, [3, 4, 5]),
        ("Survey,,\n,,\n" + CLEAN, [4, 5, 6]),
        ("Survey, north, 2020\nBy A, B and C\n" + GERMAN, [4, 5, 6]),
        ("Site,Otway\nYear,2020\n" + CLEAN, [4, 5, 6]),
        ("Wells, north, revised\n\n" + CLEAN, [4, 5, 6]),
        ("# wells, north, revised\n# " + CLEAN, [3, 4, 5]),
        (",x,depth,rock\n0,1,1200.5,clay\n1,2,,sand\n2,3,-0.25,clay\n", [2, 3, 4]),
        (CLEAN.replace("\n3", "\nx,depth,rock\n3"), [2, 3, 5]),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(write, text, lines):
    table = read_table(write("t.csv", text))
    assert [name.lower() for name in table.names] == ["x", "depth", "rock"]
    assert (len(table), table.lines) == (3, lines)
    np.testing.assert_array_equal(table.numbers("x"), [1.0, 2.0, 3.0], strict=True)
    np.testing.assert_array_equal(table.numbers("Depth"), [1200.5, np.nan, -0.25])
    assert table.texts("rock") == ["clay", "sand", "clay"]


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("a,b\n1.234,1\n2.345,2\n", "a", [1.234, 2.345]),
        ("a\tb\n1.234\t1\n2.345\t2\n", "a", [1.234, 2.345]),
        ("a;b\n1,234;1\n0,5;2\n", "a", [1.234, 0.5]),
        ("a;b\n1,234;0,5\n2,345;2\n", "a", [1.234, 2.345]),
        ("a;b\n1.234;0,5\n2.345;2\n", "a", [1234, 2345]),
        ('a,b\n"1,234",0.5\n7,2\n', "a", [1234, 7]),
        ("a\n1,5\n2,25\n", "a", [1.5, 2.25]),
        ("Title\na\n1.5\n2\n", "a", [1.5, 2]),
        ("Depth, m;Time, s\n1,5;2,5\n3,5;4,5\n", "depth, m", [1.5, 3.5]),
        ("   a    b\n 1.5   20  \n10.5    3\n", "a", [1.5, 10.5]),
        ("a,b\n1,2,\n3,,\n", "a", [1, 3]),
        ("a,tags\n1,p;q\n2,r;s\n", "a", [1, 2]),
        ("400.5,401,label\n1,2,p\n3,4,q\n", "400.5", [1, 3]),
        ("0,1,2\n5,6,7\n8,9,1\n", "1", [6, 9]),
        (",a\n0,5\n1,6\n", "a", [5, 6]),
        ("Travel Time,b\n1,2\n", "travel_time", [1]),
        ("x,t1,t2,t3\n1,,,\n2,,,\n3,4,5,6\n", "x", [1, 2, 3]),
    ],
)
def test_the_rest_of_the_table_settles_a_doubt(write, text, name, expected):
    assert read_table(write("t.csv", text)).numbers(name).tolist() == expected


def test_a_table_of_text_keeps_its_first_row_and_its_line_numbers(write):
    table = read_table(write("t.csv", 'name,note\nann,"two\nlines"\n\nbo,"a, ""b"""\n'))
    assert (table.texts("note"), table.lines) == (["two\nlines", 'a, "b"'], [2, 5])
    assert read_table(write("t.csv", "name,note\nann,a b\nbo,c d\n")).names == ["name", "note"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "t.csv is empty"),
        ("a,b\n", "no rows under its header"),
        ("1,2\n3,4\n", "no header"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "quotes around any number with a comma"),
        ("a,b\n1,2\n3\n4,5\n", "line 3: the header on line 1 has 2 columns, but this row has 1"),
        ("a,b\n1,2\n3,4,5\n4,5\n", "line 3: .* this row has 3"),
        ('a,b\n1,p\n2,"q\n3,r\n', "EOF inside string .* close every quotation mark"),
        ('a,b,c\n1,2,3\n"4,5",6\n', "line 3: .* this row has 2"),
        ("a b c\n" + "1  2  3\n" * 70 + "4  5\n", "line 72: .* this row has 2"),
        ("Title\n\na,b\n" + "1,2\n" * 70 + "3,4,5\n", "in line 74, saw 3.* put quotes around"),
        ("a,a\n1,2\n", "two columns are named a"),
        ("a,,c\n1,2,p\n3,4,q\n", "column 2 has values but no name"),
        ("n,a\np,1\nq,2\nTotal,3\n", "line 4 is labelled as a row of totals: delete the row"),
        ("a,é\n1,2\n".encode("cp1252"), "cannot be read as UTF-8 text.*save it as CSV in UTF-8"),
        ("a,b\n1,2\n".encode("utf-16-le"), "cannot be read as UTF-8 text"),
        ("b,c\n1,2\n", "no column 'a': its columns are b, c"),
        ("A,a_\n1,2\n", "several columns like 'a'"),
        ("a,b\n1,2\n1O,3\n", "line 3, column a: '1O' is not a finite number"),
        ("a,b\n1,2\n1_0,3\n", "'1_0' is not a finite number"),
        ("a,b\n1,2\n-inf,3\n", "line 3, column a: '-inf' is not a finite"),
        ("a,b\n1,2\n1e999,3\n", "'1e999' is not a finite"),
        ("a,b\nm,s\n1,2\n", "line 2, column a: 'm'"),
        ("a;b\n7;1\n1,234;2\n", "line 3, column a: '1,234' could be 1234 or 1.234"),
        ("a;b\n1.234;2\n", "could be 1.234 or 1234"),
    ],
)
def test_a_fault_is_named(write, refused, content, message):
    refused(message, lambda: read_table(write("t.csv", content)).numbers("a"))


def test_other_things_than_csv_files_are_named(write, refused, tmp_path):
    refused("cannot be read as .xlsx .* save it as CSV", read_table, write("t.xlsx", b"PK"))
    refused("is a folder", read_table, tmp_path)
    refused("typo.csv does not exist", read_table, tmp_path / "typo.csv")


@pytest.mark.parametrize(("limit", "message"), [("MAX_TABLE_BYTES", "MiB of a table"), ("MAX_TABLE_CELLS", "11 cells")])
def test_a_table_past_a_limit_is_refused(write, refused, monkeypatch, limit, message):
    monkeypatch.setattr(limits, limit, 11)
    refused(message, read_table, write("t.csv", CLEAN))


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_number_is_read_to_the_last_digit_with_either_mark(value):
    assert read_number(repr(value))[0] == read_number(repr(value).replace(".", ","))[1] == value


def test_written_text_stays_text_and_numbers_stay_numbers(tmp_path):
    path = tmp_path / "out.csv"
    rows = [("=1+1", -1.5), (" @cmd", np.float32(0.1)), ("a;=b", np.nan), (None, np.int64(-2))]
    write_table(path, ["name", "+v"], rows)
    with path.open(newline="") as file:
        cells = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert cells == [["name", "'+v"], ["'=1+1", -1.5], ["' @cmd", 0.1], ["a;=b", ""], ["", -2]]


def test_a_failed_write_leaves_the_old_table(write):
    path = write("out.csv", CLEAN)
    with pytest.raises(ZeroDivisionError):
        write_table(path, ["a"], ([1 / value] for value in (1, 0)))
    assert path.read_text() == CLEAN
