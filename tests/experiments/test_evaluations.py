import itertools
import json
import random
from pathlib import Path

import dm_env
import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from bsuite.environments.catch import Catch

from ensembayes.agents import DQN, SMCDQN, DQNConfig, SMCDQNConfig
from ensembayes.envs import from_gymnasium, load
from ensembayes.experiments import evaluate, train
from ensembayes.experiments.cli import main
from ensembayes.support import FolderError, InputError, PerformanceWarning

SMALL = {"ensemble_size": 2, "hidden_sizes": (4,), "batch_size": 4, "target_moves": 1}
QUICK_DQN = DQNConfig(hidden_sizes=(8,), min_replay_size=4, learning_rate=0.05)


def run(out, config=QUICK_DQN, env=None, **options):
    env = env or load("CartPole-v1", args={"max_episode_steps": 30})
    agent = (DQN if config is QUICK_DQN else SMCDQN)(env.observation_spec(), env.action_spec(), config=config)
    return train(agent, env, out=out, progress=False, **options), agent


def evaluations(folder):
    return pd.read_csv(Path(folder, "evaluations.tsv"), sep="\t", index_col="steps").mean_return


@pytest.mark.parametrize(
    "config",
    [QUICK_DQN, SMCDQNConfig(**SMALL), SMCDQNConfig(**SMALL, data_moves=1, reweight_networks=True, landmarks=0)],
)
def test_evaluating_changes_nothing_in_training(tmp_path, config):
    _, plain = run(tmp_path / "plain", config, steps=30)
    _, watched = run(tmp_path / "watched", config, steps=30, eval_every=7, eval_episodes=1)
    np.testing.assert_equal(watched.state_dict(), plain.state_dict())
    assert evaluations(tmp_path / "watched").index.tolist() == [7, 14, 21, 28]


def test_nor_in_an_agent_that_draws_from_the_global_generators(tmp_path):
    class Careless:
        def __init__(self):
            self.draws = []

        def select_action(self, timestep):
            self.draws.append((random.random(), np.random.random(), torch.rand(()).item()))  # noqa: NPY002
            return 0

        def update(self, *_):
            pass

    agents = Careless(), Careless()
    for agent, every in zip(agents, (None, 2), strict=True):
        for seed in random.seed, np.random.seed, torch.manual_seed:
            seed(0)
        train(agent, load("bandit/0"), out=tmp_path / str(every), steps=5, eval_every=every, progress=False)
    assert agents[0].draws == agents[1].draws
    assert len(evaluations(tmp_path / "2")) == 2


def test_the_best_agent_earns_its_evaluation_again_and_an_extended_run_has_the_same(tmp_path, capsys):
    options = {"eval_every": 10, "eval_episodes": 2}
    summary, _ = run(tmp_path / "whole", steps=120, **options)
    for steps in 5, 65, 120:
        run(tmp_path / "parts", steps=steps, **options)
    means = evaluations(tmp_path / "whole")
    assert evaluations(tmp_path / "parts").equals(means)
    assert (summary["best_evaluation"], summary["best_evaluation_step"]) == (means.max(), means[::-1].idxmax())
    assert summary["last_evaluation"] == means[120] < means.max()
    assert DQN.load(tmp_path / "parts/best.safetensors").state_dict()["steps"] == summary["best_evaluation_step"]
    for flag, expected in ("--best", means.max()), ("", means[120]):
        assert main(f"evaluate {tmp_path}/parts --episodes 2 --json {flag}".split()) == 0
        assert json.loads(capsys.readouterr().out)["mean_return"] == expected
    with pytest.raises(FolderError, match="eval_every is 10 there"):
        run(tmp_path / "parts", steps=130)


def test_callbacks_see_every_step_and_only_true_ends_the_run(tmp_path):
    seen = []
    callbacks = [lambda step: np.int64(step.steps) == 20, lambda step: seen.append(step) or 7]
    summary, agent = run(tmp_path, env=load("catch/0"), steps=99, eval_every=8, eval_episodes=1, callbacks=callbacks)
    assert [step.steps for step in seen] == list(range(1, summary["steps"] + 1)) == list(range(1, 21))
    ends = [(step.steps, step.episodes, step.episode_return) for step in seen if step.episode_return is not None]
    assert ends == [(9, 1, seen[8].timestep.reward), (18, 2, seen[17].timestep.reward)]
    assert {step.steps: step.evaluation for step in seen if step.evaluation is not None} == evaluations(
        tmp_path
    ).to_dict()
    assert evaluate(agent, load("catch/0"), episodes=2) == evaluate(DQN.load(tmp_path), load("catch/0"), episodes=2)


def test_an_endless_evaluation_is_cut(tmp_path, monkeypatch):
    class Endless:
        action_spec = None

        def reset(self):
            return dm_env.restart(np.zeros(4))

        def step(self, action):
            return dm_env.transition(-1.0, np.zeros(4))

    monkeypatch.setattr("ensembayes.experiments.rl.runs.evaluator.ENDLESS_STEPS", 6)
    with pytest.warns(PerformanceWarning, match="time limit") as caught:
        summary, _ = run(tmp_path, steps=2, eval_every=1, eval_env=Endless())
    assert (len(caught), summary["last_evaluation"]) == (1, -6)


def test_a_mistake_is_refused_before_anything_is_written(tmp_path):
    env = from_gymnasium(gymnasium.wrappers.ClipReward(gymnasium.make("CartPole-v1"), 0, 1))
    for options, message in [
        ({"eval_every": 2}, "pass a second one as eval_env"),
        ({"eval_every": 2, "eval_env": env}, "a second dm_env"),
        ({"eval_every": 2, "eval_env": env.unwrapped}, "in mid-episode"),
        ({"eval_every": 0}, "at least 1"),
        ({"eval_episodes": 2}, "needs eval_every"),
        ({"callbacks": print}, "a list of functions"),
    ]:
        with pytest.raises(InputError, match=message):
            run(tmp_path, env=env, steps=4, **options)
    assert not list(tmp_path.iterdir())


def test_a_plain_dm_env_s_observations_are_not_wiped_out_either(tmp_path):
    env, ticks = Catch(2, 1, seed=0), itertools.count(1.7e9)
    env._observation = lambda: np.full((2, 1), next(ticks))
    with pytest.raises(InputError, match="float32"):
        run(tmp_path, env=env, steps=100)
