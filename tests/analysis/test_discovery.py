import json
from pathlib import Path

import pytest

from ensembayes.experiments.cli import main
from ensembayes.experiments.rl.analysis import discovery
from ensembayes.experiments.rl.analysis.discovery import find_agents


def found(*roots):
    return {agent.name: [(run.seed, run.task) for run in agent.runs] for agent in find_agents(roots)}


@pytest.fixture
def swept(tmp_path, write_bandit, write_log, write_config):
    for agent, score in ("smc-dqn", 0.2), ("smc-dqn_paper", 0.6):
        for seed in 0, 10:
            folder = tmp_path / "out" / agent / f"seed{seed}"
            for place in folder, folder / "bandit-0":
                write_bandit(place, score, ids=[0])
            write_config(folder / "bandit-0", "bandit/0", seed=seed)
            write_config(folder / "CartPole-v1", "CartPole-v1", seed=seed)
            write_log(folder / "CartPole-v1", None, [1], total_return=[9])
    return tmp_path / "out"


@pytest.mark.filterwarnings("error::UserWarning")
def test_every_level_of_a_sweep_is_read_with_each_run_once(swept, monkeypatch):
    runs = [(0, "CartPole-v1"), (0, "bandit/0"), (10, "CartPole-v1"), (10, "bandit/0")]
    paper = swept / "smc-dqn_paper"
    assert found(swept) == found(swept, swept / "smc-dqn") == {"smc-dqn": runs, "smc-dqn_paper": runs}
    assert found(paper) == found(paper / "seed0", paper / "seed10") == {"smc-dqn_paper": runs}
    assert found(paper / "seed10" / "bandit-0") == {"smc-dqn_paper": runs[3:]}
    assert found(paper / "seed0" / "bandit-0", paper) == {"smc-dqn_paper": runs}
    monkeypatch.chdir(paper / "seed10")
    assert found(Path()) == {"smc-dqn_paper": runs[2:]}


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_copy_that_lags_gives_way_to_the_runs_own_log(swept, write_bandit):
    write_bandit(swept / "smc-dqn" / "seed0", 0.2, ids=[0], episodes=50)
    run = find_agents([swept / "smc-dqn" / "seed0"])[0].runs[1]
    assert (run.episodes, run.path.parent.name) == (10_000, "bandit-0")


def test_several_agents_are_scored_apart(swept, capsys):
    assert main(["score", str(swept), "--json"]) == 0
    printed = capsys.readouterr()
    assert list(json.loads(printed.out)["returns"]) == ["CartPole-v1"]
    scores = {name: agent["experiments"]["bandit"] for name, agent in json.loads(printed.out)["agents"].items()}
    assert scores == pytest.approx({"smc-dqn": 0.2, "smc-dqn_paper": 0.6})


@pytest.mark.filterwarnings("error::UserWarning")
def test_runs_of_train_are_grouped_by_their_settings(tmp_path, write_log, write_config):
    for name, changes in {
        "a": {"agent_config": {"discount": 0.9, "batch_size": 8}},
        "b": {"agent_config": {"discount": 0.9, "batch_size": 8}, "seed": 1},
        "c": {"agent_config": {"discount": 0.5, "batch_size": 8}},
        "d": {"agent": "bootdqn"},
    }.items():
        write_config(tmp_path / name, "deep_sea", env_args={"size": 80, "mapping_seed": ord(name)}, **changes)
        write_log(tmp_path / name, None, [1], total_return=[0], total_bad_episodes=[1])
    task = "deep_sea (size=80)"
    assert found(tmp_path) == {
        "smc-dqn (discount=0.9)": [(0, task), (1, task)],
        "smc-dqn (discount=0.5)": [(0, task)],
        "bootdqn": [(0, task)],
    }


def test_of_two_runs_with_one_seed_the_longer_is_kept(tmp_path, write_bandit, write_config):
    for episodes in 10, 30:
        write_config(tmp_path / f"run{episodes}", "bandit/0")
        write_bandit(tmp_path / f"run{episodes}", 1, ids=[0], episodes=episodes)
    with pytest.warns(UserWarning, match="run30.* same agent, environment and seed"):
        (agent,) = find_agents([tmp_path])
    assert [run.episodes for run in agent.runs] == [30]


def test_folders_of_one_name_are_told_apart(tmp_path, write_bandit):
    for folder in "old/dqn", "new/dqn", "new/line\nbreak":
        write_bandit(tmp_path / folder, 1, ids=[0])
    assert list(found(tmp_path / "old", tmp_path / "new")) == ["old/dqn", "new/dqn", "line\\nbreak"]


def test_stray_files_beside_bsuites_logs_are_passed_over(tmp_path, write_bandit):
    write_bandit(tmp_path / "dqn", 1, ids=[3])
    write_bandit(tmp_path / "dqn" / ".trash", 1, ids=[4])
    for name in "log.csv", "notes.csv", "config.json", "._bsuite_id_-_bandit-3.csv", "bsuite_id_-_bandit-3 (1).csv":
        (tmp_path / "dqn" / name).write_text("not ours")
    with pytest.warns(UserWarning, match=r"bandit-3 \(1\)\.csv"):
        assert found(tmp_path) == {"dqn": [(0, "bandit/3")]}


@pytest.mark.parametrize(
    ("folder", "cause"),
    [
        ("absent", "there is no folder"),
        ("empty", "holds no logs"),
        ("out/smc-dqn/seed0/bsuite_id_-_bandit-0.csv", "is a file"),
        ("broken", "bsuite_id_-_bandit-0.csv, line 2, column total_regret"),
        ("out/smc-dqn_paper/seed0/bandit-0", "config.json is not valid JSON"),
    ],
)
def test_a_mistake_ends_with_one_line(swept, capsys, folder, cause):
    (swept.parent / "empty").mkdir()
    (swept.parent / "broken").mkdir()
    (swept.parent / "broken/bsuite_id_-_bandit-0.csv").write_text("episode,total_regret\n1,x\n")
    (swept / "smc-dqn_paper/seed0/bandit-0/config.json").write_text('{"format_version": 1, "en')
    assert main(["score", str(swept.parent / folder)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize("limit", ["MAX_LOGS", "MAX_FOLDERS"])
def test_a_tree_past_a_limit_is_refused(swept, monkeypatch, limit):
    monkeypatch.setattr(discovery, limit, 3)
    with pytest.raises(ValueError, match=r"(limit is|more than) 3\b"):
        find_agents([swept])
