import errno
import json
import os
import signal
from dataclasses import replace
from functools import partial

import bsuite
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ensembayes.agents import SMCDQN, BootDQN, BootDQNConfig, SMCDQNConfig
from ensembayes.envs import load
from ensembayes.experiments import evaluate, train
from ensembayes.experiments.cli import main
from ensembayes.support import FolderError

SMALL = {"hidden_sizes": (8, 8), "batch_size": 16}


def run(env, out, agent_class=BootDQN, *, config=None, signal_at=None, crash_at=None, **options):
    class Disturbed(agent_class):
        def update(self, *step):
            super().update(*step)
            if self._steps == signal_at:
                signal.raise_signal(signal.SIGINT)
            if self._steps == crash_at:
                raise RuntimeError("crash")

    env = load(env) if isinstance(env, str) else env
    agent = Disturbed(env.observation_spec(), env.action_spec(), config=config)
    return agent, train(agent, env, out=out, **{"episodes": 30, "progress": False} | options)


def parameters(agent):
    return agent.state_dict()["population"]["particles"].tobytes()


def log_bytes(folder):
    (path,) = folder.glob("*.csv")
    return path.read_bytes()


def logged_returns(folder):
    events = EventAccumulator(str(folder)).Reload().Scalars("charts/episodic_return")
    return [(event.step, event.value) for event in events]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent_class", "config"),
    [
        (SMCDQN, SMCDQNConfig(**SMALL, target_moves=2, sweeps=2)),
        (SMCDQN, replace(SMCDQNConfig.paper(), **SMALL, target_moves=2, data_moves=2, update_period=16)),
        (BootDQN, None),
    ],
    ids=["smc-dqn", "paper", "bootdqn-prior"],
)
@pytest.mark.parametrize("env", ["catch_noise/3", "deep_sea_stochastic/0", "CartPole-v1"])
def test_signals_crashes_and_extension_leave_no_trace(tmp_path, env, agent_class, config):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    expected_agent, expected = run(env, whole, agent_class, config=config, episodes=20)
    run(env, broken, agent_class, config=config, episodes=3)
    with pytest.raises(KeyboardInterrupt):
        run(env, broken, agent_class, config=config, signal_at=143)
    assert not (broken / "summary.json").exists()
    with pytest.raises(RuntimeError, match="crash"):
        run(env, broken, agent_class, config=config, crash_at=175)
    agent, summary = run(env, broken, agent_class, config=config, episodes=20)

    assert summary == expected | {"resumed_from_step": 143, "seconds": summary["seconds"]}
    assert log_bytes(broken) == log_bytes(whole)
    assert logged_returns(broken) == logged_returns(whole)
    assert parameters(agent) == parameters(expected_agent)


def test_a_finished_run_gives_the_agent_its_trained_state(tmp_path):
    (trained, _), (skipped, _) = (run("catch/0", tmp_path) for _ in range(2))
    assert parameters(skipped) == parameters(trained)


ENV_MAKERS = [lambda: load("catch/0"), lambda: bsuite.load_from_id("deep_sea/0")]


@pytest.mark.parametrize("make_env", ENV_MAKERS)
def test_a_used_environment_gives_the_same_log_as_a_new_one(tmp_path, make_env):
    env = make_env()
    for folder in "first", "second":
        run(env, tmp_path / folder)
    assert log_bytes(tmp_path / "first") == log_bytes(tmp_path / "second")


def test_a_lost_log_comes_back_from_the_checkpoint(tmp_path):
    run("catch/0", tmp_path)
    log = log_bytes(tmp_path)
    next(tmp_path.glob("*.csv")).unlink()
    run("catch/0", tmp_path)
    assert log_bytes(tmp_path) == log


def test_resuming_with_other_packages_warns(tmp_path):
    run("bandit/0", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["versions"]["numba"] = "0.1"
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.warns(UserWarning, match=r"numba is '0\.1' there"):
        run("bandit/0", tmp_path, episodes=40)


@pytest.mark.parametrize("make_env", ENV_MAKERS)
def test_the_same_objects_can_extend_their_run(tmp_path, make_env):
    env = make_env()
    agent, _ = run(env, tmp_path / "twice", episodes=17)
    train(agent, env, out=tmp_path / "twice", episodes=30, progress=False)
    run(make_env(), tmp_path / "once")
    assert log_bytes(tmp_path / "twice") == log_bytes(tmp_path / "once")


def test_a_run_that_stopped_when_solved_is_skipped_or_extended(tmp_path):
    _, stopped = run("deep_sea/0", tmp_path, episodes=400, stop_when_solved=True)
    assert stopped["episodes"] == stopped["solved_at_logged"] < 300
    assert run("deep_sea/0", tmp_path, episodes=900, stop_when_solved=True)[1] == stopped
    _, extended = run("deep_sea/0", tmp_path, episodes=300)
    assert (extended["episodes"], extended["resumed_from_step"]) == (300, stopped["steps"])


def test_an_unseeded_environment_starts_a_new_episode_and_keeps_its_totals(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(bsuite.load_from_id("catch/0"), tmp_path, signal_at=20 * 9 + 4)
    with pytest.warns(RuntimeWarning, match="cannot be restored"), pytest.raises(KeyboardInterrupt):
        run(bsuite.load_from_id("catch/0"), tmp_path, signal_at=25 * 9 + 4 + 2)
    with pytest.warns(RuntimeWarning, match="cannot be restored"):
        run(bsuite.load_from_id("catch/0"), tmp_path)
    log = pd.read_csv(tmp_path / "log.csv")
    assert (set(log["episode_len"]), log["steps"].iloc[-1]) == ({9}, 30 * 9 + 4 + 2)
    assert (log["total_regret"] == log["episode"] - log["total_return"]).all()


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda path: path.write_bytes(path.read_bytes()[:999]), "cut or corrupt"), (os.remove, "no checkpoint")],
)
def test_a_bad_checkpoint_is_named_and_nothing_is_destroyed(tmp_path, damage, message):
    run("bandit/0", tmp_path)
    damage(tmp_path / "checkpoint.safetensors")
    before = contents(tmp_path)
    with pytest.raises((ValueError, FileExistsError), match=message):
        run("bandit/0", tmp_path, episodes=40)
    assert contents(tmp_path) == before


def test_a_checkpoint_from_another_run_is_refused(tmp_path):
    env = load("bandit/0")
    run(env, tmp_path / "mine")
    other = BootDQN(env.observation_spec(), env.action_spec(), config=BootDQNConfig(discount=0.5))
    with pytest.raises(FileExistsError, match="belongs to a run"):
        other.save(tmp_path / "mine")
    train(other, env, out=tmp_path / "other", episodes=2, progress=False)
    (tmp_path / "other/checkpoint.safetensors").replace(tmp_path / "mine/checkpoint.safetensors")
    with pytest.raises(FileExistsError, match=r"discount is 0\.5 there"):
        run("bandit/0", tmp_path / "mine", episodes=40)


def test_a_full_disk_is_named_and_the_last_checkpoint_survives(tmp_path, monkeypatch):
    def fsync(descriptor):
        if os.fstat(descriptor).st_size > 10_000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run("bandit/0", tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match=r"No space.*checkpoint\.safetensors"):
            run("bandit/0", tmp_path, episodes=40)
    assert not list(tmp_path.glob("*.partial"))
    assert run("bandit/0", tmp_path, episodes=40)[1]["resumed_from_step"] == 30


@pytest.mark.slow
def test_a_live_run_is_refused_and_sigterm_saves_it(tmp_path, fork, wait_for, has_learned, capsys):
    flags = f"train bandit/0 --agent bootdqn --episodes 100000000 --checkpoint-every 1e9 --out {tmp_path}"
    process = fork(flags)
    wait_for(lambda: has_learned(tmp_path))
    assert main(flags.split()) == 2
    assert "in use by another process" in capsys.readouterr().err
    process.terminate()
    process.join()
    assert "Traceback" not in process.errors()
    assert process.exitcode == 143
    assert BootDQN.load(tmp_path).state_dict()["steps"] >= pd.read_csv(next(tmp_path.glob("*.csv")))["steps"].iloc[-1]


def test_evaluation_plays_the_task_that_was_learned(tmp_path, capsys):
    main(f"train deep_sea --env-arg size=6 --agent bootdqn-prior --seed 4 --episodes 200 --out {tmp_path}".split())
    before = contents(tmp_path)
    for flags in "", "--member 3 --seed 9":
        capsys.readouterr()
        assert main(f"evaluate {tmp_path} --episodes 3 --json {flags}".split()) == 0
        assert json.loads(capsys.readouterr().out)["returns"] == pytest.approx([0.99] * 3)
    assert main(f"evaluate {tmp_path} --member 10".split()) == main(["evaluate", str(tmp_path / "none")]) == 2
    assert contents(tmp_path) == before


def test_evaluation_follows_the_chosen_member_or_the_weighted_mean():
    env = load("bandit/0")
    agent = SMCDQN(env.observation_spec(), env.action_spec())
    agent._population.reweight(torch.arange(10.0))
    values = agent.q_values(env.reset().observation)

    def reward(action):
        env.reset()
        return env.step(action).reward

    for member, row in [*enumerate(values), (None, agent.weights @ values)]:
        assert evaluate(agent, env, episodes=1, member=member, progress=False) == [reward(row.argmax())]


def pretrained(task, steps=20):
    env = load(task)
    config = BootDQNConfig(hidden_sizes=(4,), ensemble_size=2, batch_size=4, min_replay_size=4)
    agent = BootDQN(env.observation_spec(), env.action_spec(), config=config)
    for _ in range(steps):
        action = agent.select_action(timestep := env.reset())
        agent.update(timestep, action, env.step(action))
    return agent


@pytest.mark.parametrize("steps", [10, 20])
@pytest.mark.parametrize("learned", [0, 20])
def test_what_an_agent_has_learned_elsewhere_is_not_replaced(tmp_path, steps, learned):
    go = partial(train, env=load("bandit/0"), out=tmp_path, progress=False)
    go(pretrained("bandit/1", learned), steps=10)
    stored, before = (tmp_path / "checkpoint.safetensors").read_bytes(), parameters(other := pretrained("bandit/2"))
    with pytest.raises(FolderError, match="has learned elsewhere"):
        go(other, steps=steps)
    assert (parameters(other), (tmp_path / "checkpoint.safetensors").read_bytes()) == (before, stored)
    assert go(pretrained("bandit/1", learned), steps=steps)["steps"] == steps  # the same script again
    assert go(BootDQN.load(tmp_path), steps=30)["resumed_from_step"] == steps


def test_an_agent_that_failed_past_its_checkpoint_goes_on_from_there(tmp_path):
    go = partial(train, agent := pretrained("bandit/1"), load("bandit/0"), out=tmp_path, progress=False)
    go(steps=10)
    with pytest.raises(ZeroDivisionError):
        go(steps=20, callbacks=[lambda step: 1 / (step.steps - 15)])
    assert go(steps=20)["resumed_from_step"] == 10
    go(steps=5, out=tmp_path / "other")
    with pytest.raises(FolderError, match="has learned elsewhere"):
        go(steps=30)
    assert agent.state_dict()["steps"] == 45
