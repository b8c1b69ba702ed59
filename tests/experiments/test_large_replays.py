"""Runs whose replay is large for the machine."""

import re
import tracemalloc
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

from ensembayes.agents import DQN, SMCDQN, BootDQN, BootDQNConfig, DQNConfig, SMCDQNConfig
from ensembayes.agents.replay import frames
from ensembayes.envs import from_gymnasium, load
from ensembayes.experiments import train
from ensembayes.experiments.cli import main
from ensembayes.experiments.rl.runs import replay_space, run, saved_agent
from ensembayes.experiments.runner import pace
from ensembayes.support import InputError, memory

FRAME = 40 * 40 * 2
SMALL = {"hidden_sizes": (2,), "batch_size": 2}
AGENTS = {
    DQN: DQNConfig(**SMALL, replay_capacity=10**6),
    BootDQN: BootDQNConfig(**SMALL, ensemble_size=2, min_replay_size=2),
    SMCDQN: SMCDQNConfig(**SMALL, ensemble_size=2, target_moves=2, landmarks=0),
}


class Snow(gymnasium.Env):
    """Random bytes, after so many blank frames."""

    observation_space = gymnasium.spaces.Box(0, 255, (40, 40, 2), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, blanks=0):
        self.blanks = blanks

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.frame(), {}

    def step(self, action):
        self.time += 1
        return self.frame(), 1.0, self.time == 50, False, {}

    def frame(self):
        return self.np_random.integers(256 if self.time >= self.blanks else 1, size=(40, 40, 2), dtype=np.uint8)


def trained(kind, out, blanks=0, agent=None, **schedule):
    env = from_gymnasium(Snow(blanks))
    agent = agent or kind(env.observation_spec(), env.action_spec(), config=AGENTS[kind])
    return agent, train(agent, env, out=out, progress=False, **schedule)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(frames, "BLOCK_BYTES", 2**17)


@pytest.mark.parametrize(("kind", "cure"), [(DQN, "--replay-capacity"), (SMCDQN, "--steps")])
@pytest.mark.parametrize("lacking", ["memory", "disk"])
def test_a_budget_that_cannot_fit_is_refused_before_anything_is_written(kind, cure, lacking, tmp_path, monkeypatch):
    if lacking == "memory":
        monkeypatch.setattr(replay_space, "free_memory", lambda: 1.1e8)
    else:
        monkeypatch.setattr(replay_space.shutil, "disk_usage", lambda _: SimpleNamespace(free=2 * 10**8))
    with pytest.raises(InputError, match=rf"500,000 steps would take 1\.6 GB, .*{lacking}") as refusal:
        trained(kind, tmp_path, steps=500_000)
    assert int(re.search(rf"{cure} (\d+)", str(refusal.value))[1]) == pytest.approx(1e8 / FRAME, rel=0.03)
    assert not list(tmp_path.glob("[!.]*"))


def test_a_bounded_replay_fits_any_budget_and_a_blank_start_deceives_for_a_few_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(replay_space, "free_memory", lambda: 1e8)
    trained(BootDQN, tmp_path / "bounded", steps=10**9, callbacks=[lambda step: step.steps == 40])
    with pytest.raises(InputError, match="would take"):
        trained(DQN, tmp_path / "blank", blanks=3, steps=500_000)
    assert trained(DQN, tmp_path / "blank", blanks=3, steps=20)[1]["resumed_from_step"] == 16


def test_a_run_of_unknown_length_saves_and_stops_before_its_memory_ends(tmp_path, monkeypatch):
    steps = [0]
    monkeypatch.setattr(replay_space, "free_memory", lambda: (300 - steps[-1]) * FRAME)
    with pytest.raises(InputError, match="there is memory for"):
        trained(DQN, tmp_path, episodes=20, callbacks=[lambda step: steps.append(step.steps)])
    assert 100 < DQN.load(tmp_path).state_dict()["steps"] == steps[-1] < 300


@pytest.mark.parametrize(
    ("group", "file"), [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")]
)
def test_the_limit_of_a_batch_job_counts(group, file, tmp_path, monkeypatch):
    texts = {"self/cgroup": f"8:pids:/\n{group}\n", "self/status": "RssAnon:\t 100 kB\n", "memory.max": "max\n"}
    for name, text in (texts | {"meminfo": "MemAvailable:  9000 kB\n", file: "512000\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for name in "_PROC", "_CGROUPS":
        monkeypatch.setattr(memory, name, tmp_path)
    assert memory.free_memory() == 400 * 1024
    (tmp_path / file).unlink()
    assert memory.free_memory() == 9000 * 1024


@pytest.mark.parametrize("runs", [1, 8])
@pytest.mark.parametrize("steps", [700, 5000, 50_000])
def test_saves_that_grow_with_the_run_take_under_a_twentieth_of_it(runs, steps, monkeypatch):
    """On a made-up clock, a step takes a second, and a save a hundredth of all steps so far."""
    clock, saves = SimpleNamespace(now=0.0, steps=0, monotonic=lambda: clock.now), []

    def save():
        saves.append(clock.steps / 100)
        clock.now += saves[-1] / runs

    monkeypatch.setattr(pace, "time", clock)
    paced = pace.Pace(lambda: False, save, 60)
    for clock.steps in range(steps):
        clock.now += 1
        paced.tick(runs)
    save()
    assert sum(saves) < clock.now / 20
    assert saves[-2] > saves[-1] / 2


@pytest.mark.usefixtures("small_blocks")
def test_a_loaded_agent_goes_on_with_its_run_without_a_second_replay(tmp_path):
    trained(DQN, tmp_path, steps=1000)
    agent = DQN.load(tmp_path)
    tracemalloc.start()
    trained(DQN, tmp_path, agent=agent, steps=1001)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.4 * 1000 * FRAME
    assert (tmp_path / "checkpoint.safetensors").stat().st_size < 1.1 * 1000 * FRAME
    whole = trained(DQN, tmp_path / "whole", steps=1001)[0]
    assert np.array_equal(*(each.kept_replay().observations.unscaled(np.arange(1001)) for each in (agent, whole)))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("kind", [BootDQN, SMCDQN])
def test_the_best_agent_leaves_a_large_replay_out(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(saved_agent, "_LARGEST_KEPT_REPLAY", 50 * FRAME)
    schedule = {"eval_every": 100, "eval_episodes": 1, "eval_env": Snow()}
    agent, image = trained(kind, tmp_path, steps=200, **schedule)[0], from_gymnasium(Snow()).reset().observation
    sizes = [(tmp_path / f"{name}.safetensors").stat().st_size for name in ("checkpoint", "best")]
    assert sizes[0] - sizes[1] > 200 * FRAME
    best = kind.load(tmp_path / "best.safetensors")
    np.testing.assert_array_equal(best.q_values(image), agent.q_values(image))
    if kind is SMCDQN:
        with pytest.raises(InputError, match="only plays"):
            trained(kind, tmp_path / "more", agent=best, steps=5)
    else:
        trained(kind, tmp_path / "more", agent=best, steps=5)
        assert len(best.kept_replay()) == 5
        assert not np.array_equal(best.q_values(image), agent.q_values(image))


def test_smc_dqn_learns_the_same_from_images_that_come_in_parts(tmp_path, monkeypatch):
    whole = trained(SMCDQN, tmp_path / "whole", steps=40)[0].population.particles
    monkeypatch.setattr(frames, "_ENTRIES_AT_ONCE", FRAME)
    np.testing.assert_allclose(trained(SMCDQN, tmp_path / "parts", steps=40)[0].population.particles, whole, atol=1e-3)


def test_the_cells_hold_few_images_and_save_them_as_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr("ensembayes.agents.cells.partition._MOST_DENSE_ENTRIES", 8 * FRAME)
    env, config = from_gymnasium(Snow()), replace(AGENTS[SMCDQN], landmarks=8192)
    agent = trained(SMCDQN, tmp_path, agent=SMCDQN(env.observation_spec(), env.action_spec(), config=config), steps=30)[
        0
    ]
    landmarks, image = agent.state_dict()["cells"]["partition"]["landmarks"], env.reset().observation
    assert landmarks.nbytes <= 8 * FRAME
    assert agent._cells._partition._landmarks.points.nbytes < 4 * 50 * FRAME
    np.testing.assert_array_equal(SMCDQN.load(tmp_path).q_values(image), agent.q_values(image))


def test_a_stored_best_agent_without_its_replay_only_plays(tmp_path):
    agent = SMCDQN.load(Path(__file__).parents[1] / "fixtures/smc_dqn_best_v8.safetensors")
    with pytest.raises(InputError, match="only plays"):
        train(agent, load("bandit/0"), steps=1, out=tmp_path, progress=False)


def test_a_best_agent_from_after_the_checkpoint_outlives_a_crash(tmp_path, monkeypatch):
    def crash(step):
        assert step.steps < 35

    def go(scores, **options):
        played = iter(scores)
        monkeypatch.setattr(
            "ensembayes.experiments.rl.runs.evaluator.play_episode", lambda *_, **__: (next(played), True)
        )
        return trained(DQN, tmp_path, steps=40, eval_every=10, eval_episodes=1, eval_env=Snow(), **options)[1]

    with pytest.raises(AssertionError):
        go([1.0, 2.0, 9.0], callbacks=[crash])
    summary = go([3.0, 4.0, 5.0])
    assert (summary["resumed_from_step"], summary["best_evaluation"], summary["best_evaluation_step"]) == (10, 9.0, 30)
    assert DQN.load(tmp_path / "best.safetensors").state_dict()["steps"] == 30


@pytest.mark.usefixtures("no_workers")
def test_images_stay_out_of_a_batch_s_float32_replay(tmp_path, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Snow-v0", gymnasium.envs.registration.EnvSpec("Snow-v0", Snow))
    monkeypatch.delattr(run, "make_program")
    monkeypatch.delattr("ensembayes.experiments.rl.runs.lockstep.make_program")
    flags = "--agents dqn --hidden-sizes 2 --backend torch --batch-runs 2 --seeds 2 --steps 3"
    assert main(["sweep", "Snow-v0", *flags.split(), "--out", str(tmp_path)]) == 0
    assert len(list(tmp_path.rglob("checkpoint.safetensors"))) == 2
