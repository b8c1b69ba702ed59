import json

import pytest

from ensembayes.experiments.cli import main


@pytest.fixture
def write_log():
    """Writes a log with the given columns, under bsuite's name for an id, or as log.csv for None."""

    def write(folder, bsuite_id, episode, **columns):
        columns = {"steps": [10 * number for number in episode], "episode": episode, **columns}
        rows = [columns, *zip(*columns.values(), strict=True)]
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / (f"bsuite_id_-_{bsuite_id.replace('/', '-')}.csv" if bsuite_id else "log.csv")
        path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        return path

    return write


@pytest.fixture
def write_bandit(write_log):
    """Writes bandit logs that have the given score: bsuite's is 1 - regret per episode / 0.5."""

    def write(folder, score, ids=range(20), episodes=10_000):
        for index in ids:
            write_log(folder, f"bandit/{index}", [1, episodes], total_regret=[0, episodes * (1 - score) / 2])

    return write


@pytest.fixture
def write_config():
    def write(folder, env, **changes):
        config = {"format_version": 1, "env": env, "agent": "smc-dqn", "agent_config": {"ensemble_size": 10}, "seed": 0}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(config | changes))

    return write


@pytest.fixture
def score_json(capsys):
    def score(folder):
        capsys.readouterr()
        assert main(["score", str(folder), "--json"]) == 0
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return score
