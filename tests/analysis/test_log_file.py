import pytest

from ensembayes.experiments.rl.analysis import log_file
from ensembayes.experiments.rl.analysis.log_file import read_log

HEADER, *ROWS = "steps,episode,total_regret,note", "9,1,0.5,a", "18,2,2.25,b", "9000,1000,120,c"
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


def read(tmp_path, content):
    path = tmp_path / "log.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return {name: values.tolist() for name, values in read_log(path, ["total_regret"]).items()}


SAVED_AGAIN = {
    "clean": CLEAN,
    "bom-and-crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal-commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "title-case": CLEAN.replace("total_regret", "Total Regret").replace("episode", " EPISODE "),
    "title-above": "Regret by episode, first try\n\n" + CLEAN,
    "empty-rows-and-columns": CLEAN.replace("\n", ",,\n,,,,,\n\n"),
    "quoted": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "reversed": "\n".join([HEADER, *reversed(ROWS)]),
    "pasted-twice": CLEAN + CLEAN,
}


@pytest.mark.parametrize("form", SAVED_AGAIN)
def test_a_log_saved_again_reads_the_same(tmp_path, form):
    expected = {"episode": [1, 2, 1000], "steps": [9, 18, 9000], "total_regret": [0.5, 2.25, 120]}
    assert read(tmp_path, SAVED_AGAIN[form]) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        ("\n".join(ROWS), "no header"),
        (CLEAN.replace("total_regret", "regret"), "one column named total_regret, but has 0"),
        (CLEAN.replace("note", "Episode"), "one column named episode, but has 2"),
        (CLEAN[:-5], "line 4: the header on line 1 has 4 columns, but this row has 3"),
        (CLEAN.replace("2.25", "2,25"), "line 3: the header on line 1 has 4 columns, but this row has 5"),
        ("title\n" + CLEAN.replace("2.25", "oops"), "line 4, column total_regret: 'oops'"),
        (CLEAN.replace("2.25", "nan"), "line 3, column total_regret: expected a finite number"),
        (CLEAN.replace("2.25", ""), "line 3, column total_regret: expected a finite number"),
        (CLEAN.replace("18,2,", "18,2.5,"), "line 3, column episode: expected a whole number"),
        (CLEAN.replace("18,2,", "18,-2,"), "line 3, column episode: expected a whole number"),
        ("episode;total_regret\n1;1,234\n", "line 2, column total_regret: .* no thousands separators"),
        (CLEAN + "18,2,3.5,d\n", "lines 3 and 5 cannot be from one run"),
        (CLEAN.replace(",1000,", ",1.000,"), "lines 4 and 3 cannot be from one run"),
        (CLEAN.encode("utf-16"), "save it as CSV in UTF-8"),
        pytest.param(CLEAN + "x" * 200_000, "line 5: .* this row has 1", id="endless-cell"),
    ],
)
def test_a_malformed_log_names_the_file_and_the_cause(tmp_path, content, cause):
    with pytest.raises(ValueError, match=rf"log\.csv.*{cause}"):
        read(tmp_path, content)


def test_a_log_past_the_size_limit_is_refused(tmp_path):
    with pytest.raises(ValueError, match="larger than the 16 MiB"):
        read(tmp_path, CLEAN.ljust(log_file.MAX_BYTES + 1))
