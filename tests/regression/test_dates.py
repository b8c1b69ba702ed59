import numpy as np
import pytest

from ensembayes.experiments.data import read_table
from ensembayes.experiments.regression.table.dates import days, holds_dates


@pytest.fixture
def column(write_csv):
    return lambda cells: read_table(write_csv({"when": cells, "y": range(len(cells))}))


@pytest.mark.parametrize(
    ("first", "second", "hours"),
    [
        ("1970-01-02", "1970-01-31", 0),
        ("1970-01-02T06:00:00Z", "1970-01-31 08:00+02:00", 6),
        ("02.01.1970", "31.01.1970", 0),
        ("02/01/1970 18:00", "31/01/1970 18:00", 18),
        ("1/2/70 6:00 PM", "1/31/70 6:00 PM", 18),
        ("2-Jan-70", "31-Jan-70", 0),
        ("January 2, 1970", "January 31, 1970", 0),
    ],
)
def test_dates_read_the_same_however_they_were_saved(column, first, second, hours):
    table = column([first, "", second])
    assert holds_dates(table, "when")
    assert not table.is_numeric("when")
    np.testing.assert_array_equal(days(table, "when"), np.array([1, np.nan, 30]) + hours / 24)


@pytest.mark.parametrize("cells", [["20200131", "20200201"], ["May", "June"], ["2020-01-31", "soon", "never"]])
def test_numbers_and_words_are_not_dates(column, cells):
    assert not holds_dates(column(cells), "when")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "line 3, column when: '01/02/2024' could have the day or the month first"),
        (["2024-02-30", "2024-03-01", "2024-03-02"], "line 2, column when: '2024-02-30' is not a date like"),
        (["45000"], "'45000' is not a date: write the dates as"),
    ],
)
def test_a_doubtful_date_is_named(column, cells, message):
    with pytest.raises(ValueError, match=message):
        days(column(cells), "when")
