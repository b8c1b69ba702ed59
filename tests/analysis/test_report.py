import base64
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from bsuite.logging import csv_load

from ensembayes.envs.bsuite.settings import IDS
from ensembayes.experiments.cli import main
from ensembayes.experiments.rl.analysis.discovery import find_agents
from ensembayes.experiments.rl.analysis.report import comparison, plots
from ensembayes.experiments.rl.analysis.report.curves import learning_curve
from ensembayes.experiments.rl.analysis.scores import score_agents


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += f" {data}"


def report(*arguments):
    return main(["report", *map(str, arguments)])


def test_the_page_holds_its_plots_and_the_scores(tmp_path, write_bandit, write_log):
    for seed, score in enumerate([0.4, 0.8]):
        folder = tmp_path / "out" / "mine" / f"seed{seed}"
        write_bandit(folder, score)
        write_log(folder, "deep_sea/0", [10, 100], total_bad_episodes=[10, 80 + 20 * seed])
    assert report(tmp_path / "out") == 0
    page, files = Page(tmp_path / "out" / "report.html"), tmp_path / "out" / "report_files"

    assert "bandit 0.60 0.40 to 0.80 0.93 0.98 0.96" in page.text
    assert "deep_sea 0.50 0.00 to 1.00 partial: 1/42 0.00 1.00 0.00" in page.text
    assert "Unfinished in seed 1 deep_sea/0" in page.text
    assert "Hafner" in page.text
    assert all(link.startswith(("data:", "#")) for link in page.links)
    embedded = {base64.b64decode(link.partition(",")[2]) for link in page.links if link.startswith("data:image/png")}
    names = "radar", "iqm", "curve_bandit", "curve_deep_sea", "scaling_deep_sea"
    assert embedded == {(files / f"{name}.png").read_bytes() for name in names}

    by_seed = pd.read_csv(files / "scores_by_seed.csv").query("agent == 'mine'")
    np.testing.assert_allclose(by_seed.pivot(index="seed", columns="experiment", values="score"), [[0.4, 1], [0.8, 0]])
    means = pd.read_csv(files / "scores.csv", index_col="name")
    assert means.loc["bandit", ["score", "low", "high", "partial"]].tolist() == pytest.approx([0.6, 0.4, 0.8, False])
    assert np.isnan(means.score["memory"])


def test_a_report_among_logs_leaves_them_readable_and_replaces_an_older_one(tmp_path, write_log, capsys):
    write_log(tmp_path, "mnist/0", [1], total_regret=[0])  # too short for any score
    (tmp_path / "report_files").mkdir()
    for name in "curve_catch.png", "mine.png":
        (tmp_path / "report_files" / name).touch()
    assert report(tmp_path) == 0
    assert "mnist (signed pixels) no score yet partial: 0/20" in Page(tmp_path / "report.html").text
    names = {path.name for path in (tmp_path / "report_files").iterdir()}
    assert names == {"curve_mnist.png", "mine.png", "scores.csv", "scores_by_seed.csv"}
    capsys.readouterr()
    assert len(csv_load.load_bsuite(str(tmp_path))[0]) == len(find_agents([tmp_path])) == 1
    assert capsys.readouterr().out == ""


def test_names_stay_text(tmp_path, write_bandit, write_log, write_config):
    names = ["=1+1", "_$\\oops{$", "<script>{{ 7 * 7 }}"]
    for name in names:
        write_bandit(tmp_path / name, 0.5, ids=[0])
    write_config(tmp_path / "run", "../<i>$\\x$")
    write_log(tmp_path / "run", None, [1, 2], total_return=[1, 2])
    assert report(tmp_path, "--out", tmp_path / "new" / "page.html") == 0
    page = Page(tmp_path / "new" / "page.html")
    assert all(name in page.text for name in names)
    assert not page.tags & {"script", "i"}
    assert (tmp_path / "new" / "page_files" / "curve_i_x.png").exists()
    assert set(pd.read_csv(tmp_path / "new" / "page_files" / "scores.csv").agent) == {"'=1+1", *names[1:]}


def test_an_environment_outside_bsuite_gets_curves_and_no_scores(tmp_path, write_log, write_config):
    write_config(tmp_path, "CartPole-v1", agent="bootdqn")
    write_log(tmp_path, None, [1, 2], total_return=[10, 30])
    assert report(tmp_path) == 0
    assert [path.name for path in (tmp_path / "report_files").glob("*.png")] == ["curve_cartpole_v1.png"]
    assert not re.search("Published|partial</", (tmp_path / "report.html").read_text(encoding="utf-8"))


def test_a_wrong_out_or_too_many_agents_writes_nothing(tmp_path, write_bandit, capsys, monkeypatch):
    monkeypatch.setattr("ensembayes.experiments.rl.analysis.report.page.MAX_AGENTS", 10)
    for agent in range(11):
        write_bandit(tmp_path / f"agent{agent}", 1, ids=[0])
    before = sorted(tmp_path.rglob("*"))
    assert report(tmp_path / "agent0", "--out", tmp_path / "scores.csv") == 2
    assert report(tmp_path) == 2
    wrong_out, too_many = capsys.readouterr().err.splitlines()
    assert "must end in .html" in wrong_out
    assert "found 11 agents" in too_many
    assert sorted(tmp_path.rglob("*")) == before


def test_a_curve_averages_windows_then_ids_then_seeds(tmp_path, write_log):
    write_log(tmp_path / "seed0", "catch/0", [10, 12, 14], total_regret=[20, 22, 22])
    write_log(tmp_path / "seed0", "catch/1", [10, 12, 14], total_regret=[20, 24, 26])
    write_log(tmp_path / "seed1", "catch/0", [10, 12], total_regret=[10, 11])
    curve = learning_curve(find_agents([tmp_path])[0].runs)
    assert curve.positions[-3:].tolist() == [10, 12, 14]
    np.testing.assert_allclose(curve.mean[-3:], [1.5, 1, 0.5])
    np.testing.assert_allclose([curve.low[-3:], curve.high[-3:]], [[1, 0.5, np.nan], [2, 1.5, np.nan]])
    assert curve.complete[-3:].tolist() == [True, True, False]


def test_a_deep_sea_run_that_stopped_when_solved_stays_in_the_curve(tmp_path, write_log):
    write_log(tmp_path, "deep_sea/0", [10, 12], total_bad_episodes=[10, 10])
    write_log(tmp_path, "deep_sea/1", [10, 12, 14], total_bad_episodes=[10, 12, 14])
    curve = learning_curve(find_agents([tmp_path])[0].runs)
    assert curve.mean[-3:].tolist() == [0, 0.5, 0.5]
    assert curve.complete.all()


def test_the_radar_leaves_untested_tags_out_and_hollows_partial_ones(tmp_path, write_bandit):
    write_bandit(tmp_path / "_mine", 0.5)
    scores = score_agents(find_agents([tmp_path]))
    figure = plots.radar(scores, comparison.tag_rows(scores), [], [], {"_mine": "red"})
    points = [line for line in figure.axes[0].lines if line.get_marker() == "o" and np.isfinite(line.get_ydata()[0])]
    assert [(point.get_ydata()[0], point.get_markerfacecolor()) for point in points] == [(0.5, "white")]
    assert [text.get_text() for text in figure.legends[0].get_texts()][:2] == ["_mine", "DQN, published"]
    assert "A hollow point is a partial score" in figure.axes[0].get_xlabel()


def radar_of(folder):
    scores = score_agents(find_agents([folder]))
    left_out = comparison.unlike_experiments(scores)
    scores = [agent.without(left_out) for agent in scores]
    shared = comparison.shared_experiments(scores)
    means = comparison.overall(scores, shared), comparison.published_overall(shared)
    return plots.radar(scores, comparison.tag_rows(scores), *means, {agent.name: "red" for agent in scores})


@pytest.fixture
def write_mnist(write_log, write_bandit):
    """An agent that scores 0.5 on bandit and 1 on mnist."""

    def write(folder, pixels):
        write_bandit(folder, 0.5, ids=range(5))
        mark = {"unsigned_pixels": [1, 1]} if pixels == "unsigned" else {}
        write_log(folder, "mnist/0", [9000, 10_000], total_regret=[0, 0], **mark)

    return write


@pytest.mark.parametrize(
    ("pixels", "ids", "basic", "mean", "caveat"),
    [
        ("unsigned", 6, [0.89, 0.915, 0.785], 0.75, "MNIST has unsigned"),
        ("signed", 5, [0.93, 0.98, 0.96], 0.5, "left out"),
    ],
)
def test_the_radar_has_the_published_agents_and_its_caveats(tmp_path, write_mnist, pixels, ids, basic, mean, caveat):
    write_mnist(tmp_path / "mine", pixels)
    figure = radar_of(tmp_path)
    assert [line.get_ydata()[0] for line in figure.axes[0].lines[:4]] == pytest.approx([*basic, mean])
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels[:2] == [f"mine: mean {mean:.2f}", f"DQN, published: mean {basic[0]}"]
    assert f"Reduced runs: {ids} of bsuite's 468 ids" in figure.axes[0].get_xlabel()
    assert caveat in figure.axes[0].get_xlabel()


def test_published_mnist_scores_stand_only_beside_unsigned_runs(tmp_path, write_mnist):
    for pixels in "signed", "unsigned":
        write_mnist(tmp_path / pixels, pixels)
    assert report(tmp_path / "unsigned", "--out", tmp_path / "alike.html") == 0
    alike = Page(tmp_path / "alike.html").text
    assert "mnist (unsigned pixels) 1.00 partial: 1/20 0.85 0.85 0.61" in alike
    assert "DQN, published 0.89 0.89" in alike
    assert "left out" not in alike

    assert report(tmp_path) == 0
    mixed = Page(tmp_path / "report.html").text.replace("\N{EN DASH}", "-")
    assert "mnist (signed pixels) 1.00 partial: 1/20 - - - - mnist (unsigned pixels) - 1.00 partial: 1/20 0.85" in mixed
    assert "MNIST is left out of every tag and mean" in mixed
    assert "basic 0.50 partial: 5/80 0.50 partial: 5/80 0.93 0.98 0.96" in mixed
    assert "DQN, published 0.93 0.93" in mixed
    assert "Mean rank bandit signed 1.5" in mixed
    curves = {path.name for path in (tmp_path / "report_files").glob("curve_mnist*")}
    assert curves == {"curve_mnist.png", "curve_mnist_unsigned_pixels.png"}
    assert set(pd.read_csv(tmp_path / "report_files" / "scores.csv").mnist_pixels) == {"signed", "unsigned"}


def test_an_agent_with_both_kinds_of_pixels_counts_as_two(tmp_path, write_mnist, score_json):
    write_mnist(tmp_path / "mine" / "seed0", "signed")
    write_mnist(tmp_path / "mine" / "seed1", "unsigned")
    agents = score_json(tmp_path)["agents"]
    for pixels, seed in ("signed", "0"), ("unsigned", "1"):
        agent = agents[f"mine ({pixels} pixels)"]
        assert agent["mnist_pixels"] == pixels
        assert [name for name, scores in agent["seeds"].items() if "mnist" in scores["experiments"]] == [seed]


def test_deep_sea_is_plotted_at_any_size_with_unsolved_runs_apart(tmp_path, write_log, write_config):
    write_log(tmp_path / "seed0", "deep_sea/0", [40, 50, 60], total_bad_episodes=[40, 44, 44])
    write_config(tmp_path / "seed0" / "deep_sea", "deep_sea", env_args={"size": 80}, env_settings={"size": 80})
    write_log(tmp_path / "seed0" / "deep_sea", None, [900], total_return=[0], total_bad_episodes=[900])
    figure = plots.deep_sea_scaling("deep_sea", {"mine": find_agents([tmp_path])[0].runs}, {"mine": "red"})
    points = {line.get_marker(): line.get_xydata().tolist() for line in figure.axes[0].lines}
    assert (points["o"], points["^"]) == ([[10, 50]], [[80, 900]])


def test_agents_are_averaged_over_the_experiments_that_they_share(tmp_path, write_bandit, write_log):
    write_bandit(tmp_path / "a", 0.2)
    write_bandit(tmp_path / "b", 0.4, ids=[0])
    write_log(tmp_path / "a", "catch/0", [10_000], total_regret=[0])
    scores = score_agents(find_agents([tmp_path]))
    rows = comparison.overall(scores, comparison.shared_experiments(scores))
    assert [row.interquartile_mean.value for row in rows] == pytest.approx([0.2, 0.4])
    assert [row.partial for row in rows] == [False, True]
    assert comparison.tag_rows(scores)[0].published == pytest.approx([0.925, 0.985, 0.96])


def test_the_published_scores_give_the_papers_means():
    means = {row.name: round(row.mean, 2) for row in comparison.published_overall(list(IDS))}
    assert means == {"DQN": 0.54, "BootDQN": 0.60, "DreamerV3": 0.66}
