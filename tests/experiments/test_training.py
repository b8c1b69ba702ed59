import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import bsuite
import pytest
from bsuite.baselines import experiment
from bsuite.baselines.random.agent import Random
from bsuite.logging import csv_load
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ensembayes.agents import SMCDQN, BootDQN, SMCDQNConfig
from ensembayes.envs import load
from ensembayes.experiments import train
from ensembayes.experiments.rl.runs.episode_log import EpisodeLog

PAPER = replace(SMCDQNConfig.paper(), data_moves=2, target_moves=2, update_period=16, ess_target=0.5)
SMALL = {"hidden_sizes": (12, 8), "batch_size": 16, "target_moves": 2}


def train_on(name, out, agent_class=SMCDQN, seed=0, args=None, config=None, **options):
    env = load(name, seed=seed, args=args)
    agent = agent_class(env.observation_spec(), env.action_spec(), config=config, seed=seed)
    return train(agent, env, out=out, **{"episodes": 30, "progress": False} | options)


def read_rows(folder):
    (path,) = Path(folder).glob("*.csv")
    with path.open() as file:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def test_the_csv_equals_the_one_from_bsuites_logger_and_loads_in_bsuite(tmp_path):
    ours = load("deep_sea/0")
    train(Random(ours.action_spec(), seed=0), ours, episodes=260, out=tmp_path / "ours", progress=False)
    theirs = bsuite.load_and_record_to_csv("deep_sea/0", str(tmp_path / "theirs"))
    experiment.run(Random(theirs.action_spec(), seed=0), theirs, 260)
    assert read_rows(tmp_path / "ours") == read_rows(tmp_path / "theirs")
    frame, _ = csv_load.load_bsuite(str(tmp_path / "ours"))
    assert (set(frame["bsuite_id"]), set(frame["size"]), frame["episode"].max()) == ({"deep_sea/0"}, {10}, 250)


@pytest.mark.parametrize(
    ("agent_class", "config"),
    [(SMCDQN, SMCDQNConfig(**SMALL, sweeps=2)), (SMCDQN, PAPER), (BootDQN, None)],
)
def test_one_seed_gives_the_same_log_twice(tmp_path, agent_class, config):
    for folder, seed in ("first", 1), ("other", 2), ("again", 1):
        train_on("catch_noise/0", tmp_path / folder, agent_class, seed, config=config)
    first, other, again = (next((tmp_path / name).glob("*.csv")).read_bytes() for name in ("first", "other", "again"))
    assert first == again != other


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "own_tags"),
    [(SMCDQNConfig(resample_below=0.8), {"scales/cells"}), (PAPER, {"smc/stages", "smc/data_lambda_covered"})],
)
def test_the_summary_and_tensorboard_agree_with_the_log(tmp_path, config, own_tags):
    summary = train_on("catch/0", tmp_path, SMCDQN, episodes=40, config=config)
    assert json.loads((tmp_path / "summary.json").read_text()) == summary | {"format_version": 1}
    last = read_rows(tmp_path)[-1]
    assert (summary["episodes"], summary["steps"], summary["solved_at"]) == (40, last["steps"], None)
    assert summary["mean_return_last_100"] == pytest.approx(last["total_return"] / 40)
    assert summary["resumed_from_step"] == 0
    assert 0 < summary["resamplings"] <= summary["particles_replaced"]
    events = EventAccumulator(str(tmp_path)).Reload()
    assert sum(event.value for event in events.Scalars("charts/episodic_return")) == last["total_return"]
    assert {"charts/SPS", "losses/td_loss", "smc/ess", "values/size", "values/spread", *own_tags} <= set(
        events.Tags()["scalars"]
    )
    assert min(event.value for event in events.Scalars("smc/distinct_ancestors")) < 10


def test_stopping_waits_for_the_logged_row_that_meets_the_rule(tmp_path):
    summary = train_on("deep_sea", tmp_path, args={"size": 6}, episodes=500, stop_when_solved=True)
    *earlier, last = read_rows(tmp_path)
    assert [row["total_bad_episodes"] / row["episode"] < 0.9 for row in [*earlier, last]] == [0] * len(earlier) + [1]
    assert summary["solved_at"] <= summary["episodes"] == last["episode"] < 500
    assert (tmp_path / "log.csv").exists()


@pytest.mark.parametrize(
    ("stochastic", "bad_episodes", "solved_at"), [(False, 45, 51), (True, 45, 100), (True, 84, 106)]
)
def test_solved_at_is_counted_exactly(stochastic, bad_episodes, solved_at):
    log = EpisodeLog(stochastic)
    for episode in range(1, 200):
        log.end_episode({"total_bad_episodes": min(episode, bad_episodes)})
    assert log.solved_at == solved_at


def test_a_finished_or_different_run_is_never_overwritten(tmp_path):
    summary = train_on("bandit/0", tmp_path)
    before = contents(tmp_path)
    assert train_on("bandit/0", tmp_path) == train_on("bandit/0", tmp_path, episodes=20) == summary
    with pytest.raises(FileExistsError, match="seed is 0 there and 1 here"):
        train_on("bandit/0", tmp_path, seed=1)
    assert contents(tmp_path) == before


def test_another_loggers_csv_is_never_overwritten(tmp_path):
    (tmp_path / "bsuite_id_-_bandit-0.csv").write_text("theirs")
    with pytest.raises(FileExistsError, match="may be another run's"):
        train_on("bandit/0", tmp_path)
    assert contents(tmp_path) == {"bsuite_id_-_bandit-0.csv": b"theirs"}


def test_an_interrupted_run_keeps_its_rows_and_can_start_again(tmp_path):
    class Interrupted(BootDQN):
        def select_action(self, timestep):
            if self._steps == 13:
                raise KeyboardInterrupt
            return super().select_action(timestep)

    with pytest.raises(KeyboardInterrupt):
        train_on("bandit/0", tmp_path, Interrupted)
    partial = read_rows(tmp_path)
    assert partial[-1]["episode"] == 12
    assert not (tmp_path / "summary.json").exists()
    train_on("bandit/0", tmp_path, BootDQN)
    assert read_rows(tmp_path)[: len(partial)] == partial


def test_it_trains_on_any_dm_env(tmp_path):
    env = bsuite.load_from_id("bandit/0")
    with pytest.raises(ValueError, match="episodes must be"):
        train(Random(env.action_spec()), env, out=tmp_path, episodes=0)
    shutil.rmtree(tmp_path)
    summary = train(BootDQN(env.observation_spec(), env.action_spec()), env, out=tmp_path, episodes=12)
    assert summary["steps"] == read_rows(tmp_path)[-1]["steps"] == 12
