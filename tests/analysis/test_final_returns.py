import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ensembayes.experiments.cli import main
from ensembayes.experiments.rl.analysis.discovery import find_agents
from ensembayes.experiments.rl.analysis.final_returns import final_returns
from ensembayes.experiments.rl.analysis.report.curves import greedy_curve
from ensembayes.experiments.rl.analysis.report.ranking import ranking
from ensembayes.experiments.rl.analysis.scores import score_agents


@pytest.fixture
def write_run(tmp_path, write_log, write_config):
    """A run of 200 steps in 20 episodes, of which the last two average `final`. Its log stops at the 17th."""

    def write(agent, seed, final, task="Lander-v0"):
        folder = tmp_path / agent / f"seed{seed}" / task
        write_config(folder, task, agent="dqn", steps=200, eval_every=100)
        write_log(folder, None, [10, 14, 17], total_return=[-10, -14, -17])
        rows = (f"{n}\t{10 * n}\t{value}\n" for n, value in enumerate([-1] * 18 + [final - 1, final + 1], 1))
        (folder / "returns.tsv").write_text("episode\tsteps\tepisode_return\n" + "".join(rows) + "21\t2")
        (folder / "evaluations.tsv").write_text(f"steps\tmean_return\tsd_return\n100\t0\t0\n200\t{2 * final}\t0\n")
        (folder / "summary.json").write_text('{"steps": 200}')
        return folder

    return write


def test_final_returns_are_interquartile_means_with_bootstrap_intervals(tmp_path, write_run, score_json):
    values = [3.0, -900.0, 7.0, 4.0, 5.5, 90.0, 6.0, 1.0]
    for seed, value in enumerate(values):
        write_run("spread", seed, value)
    (write_run("old", 0, 50) / "returns.tsv").unlink()
    table = score_json(tmp_path)["returns"]["Lander-v0"]
    assert list(table) == ["spread", "old"]
    assert (table["old"]["final"], table["old"]["interval"]) == (-1, None)
    row = table["spread"]
    assert [seed["final"] for seed in row["seeds"].values()] == values
    assert row["final"] == row["greedy"] / 2 == pytest.approx(stats.trim_mean(values, 0.25))
    resampled = stats.trim_mean(np.random.default_rng(1).choice(values, (20_000, 8)), 0.25, axis=1)
    for end, share in zip(row["interval"], (0.025, 0.975), strict=True):
        slack = 4 * np.sqrt(0.025 * 0.975 / 2000)
        assert np.mean(resampled < end) - slack <= share <= np.mean(resampled <= end) + slack
    curve = greedy_curve(find_agents([tmp_path / "spread"])[0].runs)
    assert (curve.positions.tolist(), curve.mean.tolist()) == ([100, 200], [0, 2 * np.mean(values)])


def test_the_table_and_the_report_show_them_in_any_unit(tmp_path, write_run, capsys):
    write_run("dqn", 0, 0.00125)
    write_run("mine", 0, 12_000)
    (write_run("mine", 1, 14_000) / "summary.json").unlink()
    assert main(["score", str(tmp_path)]) == main(["report", str(tmp_path)]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "mine 13,000 12,000 to 14,000 26,000 24,000 to 28,000 2 200 1 dqn 0.001250 0.002500 1 200" in printed
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "mine 13,000 12,000 to 14,000 26,000" in " ".join(re.sub("<[^>]*>", " ", page).split())
    assert set(re.findall(r'background: (#\w+)"></span>(\w+)', page)) == {("#cc79a7", "dqn"), ("#0072b2", "mine")}
    assert (tmp_path / "report_files/greedy_lander_v0.png").exists()
    assert pd.read_csv(tmp_path / "report_files/returns_by_seed.csv").final.tolist()[:2] == [12_000, 14_000]


@pytest.mark.parametrize(
    ("file", "content", "finals"),
    [
        ("log.csv", "steps,episode,total_return\n10,1,nan\n", [5]),
        ("config.json", '{"format_version": 1, "en', [5]),
        ("returns.tsv", "episode\tsteps\tepisode_return\n1\t10\n", [-1, 5]),
        ("evaluations.tsv", "steps\tmean_return\tsd_return\n100\tnan\tnan\n", [3, 5]),
        ("summary.json", '{"steps": NaN}', [3, 5]),
    ],
)
def test_a_damaged_file_is_named_and_costs_at_most_its_own_run(tmp_path, write_run, file, content, finals):
    (write_run("mine", 0, 3) / file).write_text(content)
    write_run("mine", 1, 5)
    with pytest.warns(UserWarning, match=f"seed0.Lander-v0.{file}"):
        (row,) = final_returns(find_agents([tmp_path]))["Lander-v0"]
    assert [seed.final for seed in row.seeds.values()] == finals


def test_agents_are_ranked_over_the_tasks_that_all_have(tmp_path, write_run, write_bandit):
    results = np.array([[5, -3000, 0.2], [5, -1000, 0.9], [9, -2000, 0.4]])
    for name, (first, second, score) in zip("abc", results, strict=True):
        write_run(name, 0, first)
        write_run(name, 0, second, "Cliff-v0")
        write_bandit(tmp_path / name / "seed0", score, ids=[0])
    write_run("a", 0, 99, "Alone-v0")
    agents = find_agents([tmp_path])
    standings = ranking(list("abc"), score_agents(agents), final_returns(agents))
    assert [standing.name for standing in standings] == list("bca")
    expected = stats.rankdata(-results, axis=0).mean(1)
    assert [standing.mean_rank for standing in standings] == pytest.approx(sorted(expected))


def test_a_report_of_many_agents_lists_all_and_colours_the_best_ten(tmp_path, write_run):
    for index in range(12):
        (write_run(f"agent{index}", 0, index) / "evaluations.tsv").unlink()
    assert main(["report", str(tmp_path)]) == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    keys = re.findall(r'background: (#\w+)"></span>agent(\d+)', page.partition('id="ranking"')[2])[:12]
    assert [int(index) for _, index in keys] == list(range(11, -1, -1))
    assert [colour for colour, _ in keys[10:]] == ["#6b7280"] * 2
    assert len({colour for colour, _ in keys}) == 11
