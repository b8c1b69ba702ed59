import json
import weakref
from dataclasses import replace
from pathlib import Path

import gymnasium
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv

from ensembayes.agents import BootDQN, BootDQNConfig, DQNConfig, SMCDQNConfig
from ensembayes.agents.migrations import read_checkpoint, write_checkpoint
from ensembayes.experiments.cli import main
from ensembayes.experiments.rl.runs.programs import make_program
from ensembayes.experiments.rl.runs.run_spec import RunSpec
from ensembayes.experiments.rl.sweeps.batch import JobOutcome, plan_batches, side_by_side
from ensembayes.experiments.rl.sweeps.plan import plan_jobs

QUICK = BootDQNConfig(ensemble_size=2, hidden_sizes=(8,), min_replay_size=8, batch_size=4)


def jobs(out, envs, seeds=1, config=QUICK, episodes=3):
    settings = {"env_args": {}, "stop_when_solved": False, "device": "cpu", "backend": "torch", "data_dir": None}
    settings |= {"agent_config": config, "episodes": episodes, "checkpoint_every": 60}
    specs = [RunSpec(env=env, env_seed=seed, seed=seed, **settings) for env in envs.split() for seed in range(seeds)]
    return plan_jobs(specs, None, out)


def run(batch, stop_after=None):
    """Each job's outcome. It asks to stop at the `stop_after`th report of progress."""
    outcomes, progress = {}, []

    def report(index, message):
        if isinstance(message, JobOutcome):
            assert outcomes.setdefault(batch.jobs[index].title, message) is message
        else:
            progress.append(message)
        return len(progress) == stop_after

    batch.run(report)
    assert len(outcomes) == len(batch.jobs)
    return outcomes


def logs(out):
    return {path.relative_to(out): path.read_bytes() for path in Path(out).rglob("*.csv")}


def test_runs_are_grouped_by_shape_and_config_within_the_limits(tmp_path):
    def sizes(planned, *limits):
        return sorted(len(batch.jobs) for batch in plan_batches(planned, *limits))

    mixed = jobs(tmp_path, "catch/0 catch_noise/3 deep_sea/0 deep_sea_stochastic/0 deep_sea/1", seeds=5)
    assert sizes(mixed, 64) == [5, 10, 10]
    assert sizes(mixed, 4) == [2, 3, 3, 3, 3, 3, 4, 4]
    assert sizes(mixed, 1) == sizes(mixed, 64, 99) == [1] * 25
    assert sizes(mixed, 64, 4) == [5] * 5
    assert sizes(jobs(tmp_path, "catch/0", 2) + jobs(tmp_path, "catch/0", 3, SMCDQNConfig()), 64) == [1, 1, 1, 2]
    assert sizes(jobs(tmp_path, "catch/0", 2) + jobs(tmp_path, "catch/0", 3, DQNConfig()), 64) == [2, 3]
    assert sizes(jobs(tmp_path, "cartpole/0 cartpole_scale/3 memory_size/3 CartPole-v1"), 64) == [1, 1, 2]
    assert sizes(jobs(tmp_path, "deep_sea/20", 64, BootDQNConfig()), 64) == [21, 21, 22]


def test_batches_are_joined_for_a_gpu_s_workers_while_they_have_room(tmp_path):
    def joined(planned, most_runs, workers):
        batches = side_by_side(plan_batches(planned, most_runs), workers)
        assert sorted(job.title for batch in batches for job in batch.jobs) == sorted(job.title for job in planned)
        return sorted((len(batch.jobs), len(set(batch.programs))) for batch in batches)

    mixed = jobs(tmp_path, "cartpole/0 catch/0 bandit/0 deep_sea/0 CartPole-v1", seeds=2)
    assert joined(mixed, 64, 1) == [(2, 1), (8, 4)]
    assert joined(mixed, 64, 3) == [(2, 1), (2, 1), (6, 3)]  # cartpole is as long as all the others
    assert joined(mixed, 4, 1) == [(2, 1), (4, 2), (4, 2)]
    assert joined(jobs(tmp_path, "catch/0", 130), 512, 4) == [(130, 2)]


def test_programs_side_by_side_give_what_they_would_alone(tmp_path, device, monkeypatch):
    monkeypatch.setattr("ensembayes.experiments.rl.runs.lockstep._PROGRAMS_AT_ONCE", 2)
    monkeypatch.setattr("ensembayes.experiments.rl.runs.programs._STEPS_IN_A_CHUNK", 16)
    for name, workers in ("alone", 3), ("joined", 1):
        planned = jobs(tmp_path / name, "catch/0 bandit_noise/0 deep_sea/0", seeds=2)
        planned = [replace(job, spec=replace(job.spec, device=device)) for job in planned]
        batches = side_by_side(plan_batches(planned, 64), workers)
        assert len(batches) == workers
        assert {outcome for batch in batches for outcome in run(batch).values()} == {JobOutcome()}
    assert logs(tmp_path / "joined") == logs(tmp_path / "alone") != {}


@pytest.mark.slow
def test_runs_end_at_their_own_times_and_resume_in_other_company(tmp_path, monkeypatch):
    monkeypatch.setattr("ensembayes.experiments.runner.pace._SECONDS_BETWEEN_REPORTS", 0)
    (whole,) = plan_batches(jobs(tmp_path / "whole", "CartPole-v1", seeds=3), 64)
    assert set(run(whole).values()) == {JobOutcome()}
    summaries = [json.loads(path.read_text()) for path in (tmp_path / "whole").rglob("summary.json")]
    assert [summary["episodes"] for summary in summaries] == [3] * 3
    assert len({summary["steps"] for summary in summaries}) > 1

    stopped = jobs(tmp_path / "stopped", "CartPole-v1", seeds=3)
    assert set(run(plan_batches(stopped, 64)[0], stop_after=100).values()) == {JobOutcome("interrupted")}
    for batch in plan_batches(stopped, 2):
        assert set(run(batch).values()) == {JobOutcome()}
    assert logs(tmp_path / "stopped") == logs(tmp_path / "whole")
    for job, reference in zip(stopped, whole.jobs, strict=True):
        assert json.loads((job.folder.path / "summary.json").read_text())["resumed_from_step"] == 34
        agents = [BootDQN.load(each.folder.path) for each in (job, reference)]
        torch.testing.assert_close(
            *(agent.state_dict()["population"]["particles"] for agent in agents), rtol=0, atol=1e-5
        )


def test_an_ended_run_is_freed_and_runs_save_if_no_program_can_be_made(tmp_path, monkeypatch):
    def make_twice(runs, each):
        first_agents.extend([] if first_agents else [weakref.ref(run.agent) for run in runs])
        alive.append(sum(agent() is not None for agent in first_agents))
        if len(alive) == 3:
            raise MemoryError("no room")
        return make_program(runs, each)

    first_agents, alive = [], []
    monkeypatch.setattr("ensembayes.experiments.rl.runs.lockstep.make_program", make_twice)
    monkeypatch.setattr("ensembayes.experiments.rl.runs.programs._SECONDS_IN_A_CHUNK", 0)
    planned = [jobs(tmp_path, f"catch/{index}", episodes=index + 1)[0] for index in range(3)]
    outcomes = run(plan_batches(planned, 64)[0])
    assert alive == [3, 2, 1]
    assert [outcome.error for outcome in outcomes.values()] == [None, None, "no room"]
    assert BootDQN.load(planned[2].folder.path).state_dict()["steps"] == 18


class PaysNaN(CartPoleEnv):
    steps = 0

    def step(self, action):
        self.steps += 1
        observation, reward, *rest = super().step(action)
        return observation, float("nan") if self.steps == 20 else reward, *rest


def test_a_failure_stays_with_its_own_run(tmp_path, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "PaysNaN-v0", gymnasium.envs.registration.EnvSpec("PaysNaN-v0", PaysNaN))
    planned = jobs(tmp_path, "PaysNaN-v0 CartPole-v1", seeds=2)
    damaged = next(job for job in planned if job.title.endswith("CartPole-v1, seed 1"))
    damaged.folder.path.mkdir(parents=True)
    damaged.folder.checkpoint.write_text("not a checkpoint")
    (batch,) = plan_batches(planned, 64)
    outcomes = {title.split(" on ")[1]: outcome for title, outcome in run(batch).items()}
    assert outcomes["CartPole-v1, seed 0"] == JobOutcome()
    assert "checkpoint.safetensors" in outcomes["CartPole-v1, seed 1"].error
    assert "the reward at step 20 is nan" in outcomes["PaysNaN-v0, seed 0"].error
    assert "the reward at step 20 is nan" in outcomes["PaysNaN-v0, seed 1"].error


@pytest.mark.parametrize("env", ["catch/0", "CartPole-v1"], ids=["on the device", "on the host"])
def test_divergence_stays_with_its_own_run(tmp_path, env):
    for name in "healthy", "broken":
        run(plan_batches(jobs(tmp_path / name, env, seeds=3), 64)[0])
    healthy, broken = (jobs(tmp_path / name, env, seeds=3, episodes=8) for name in ("healthy", "broken"))
    for members, job in enumerate(broken):
        checkpoint = read_checkpoint(job.folder.checkpoint)
        checkpoint["agent"]["population"]["particles"][:members] = float("nan")
        write_checkpoint(job.folder.checkpoint, checkpoint)
    run(plan_batches(healthy, 64)[0])
    outcomes = run(plan_batches(broken, 64)[0])
    whole, replaced, lost = (outcomes[job.title] for job in broken)
    assert whole == JobOutcome()
    assert replaced == JobOutcome(warnings=("1 of 2 particles diverged and are replaced",))
    assert "every member of the ensemble has diverged" in lost.error
    assert logs(broken[0].folder.path) == logs(healthy[0].folder.path)


@pytest.mark.slow
@pytest.mark.usefixtures("warm_workers")
def test_the_command_runs_both_agents_and_train_extends_a_run(tmp_path, device, capsys):
    flags = ["--batch-size", "8", "--episodes", "6", "--backend", "torch", "--device", device, "--ensemble-size", "3"]
    targets = ["catch/0", "catch_noise/1", "--agents", "smc-dqn", "bootdqn", "--seeds", "2", "--out", str(tmp_path)]
    assert main(["sweep", *targets, *flags, "--batch-runs", "4", "--workers", "1"]) == 0
    assert "8 runs done" in capsys.readouterr().out
    assert len(logs(tmp_path)) == 16
    assert main(["train", "catch/0", *flags, "--episodes", "9", "--out", str(tmp_path / "smc-dqn/seed0/catch-0")]) == 0
    assert "Resumed from step 54" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [("4", "--backend torch"), ("4 --device cpu:0", "--backend torch"), ("9999 --backend torch", "at most 1024")],
)
def test_batches_that_cannot_run_are_refused(tmp_path, capsys, flags, message):
    assert main(["sweep", "catch/0", "--out", str(tmp_path), "--batch-runs", *flags.split()]) == 2
    assert message in capsys.readouterr().err
