import copy
import json
from dataclasses import replace
from pathlib import Path

import dm_env
import numpy as np
import pytest
import torch
from dm_env import specs

from ensembayes.agents import DQN, SMCDQN, BootDQN, BootDQNConfig, DQNConfig, SMCDQNConfig
from ensembayes.agents.migrations import read_checkpoint
from ensembayes.agents.replay.memory import EpisodeMemory, advanced
from ensembayes.envs import load
from ensembayes.experiments import evaluate
from ensembayes.experiments.cli import main

SMALL = {"hidden_sizes": (16,), "batch_size": 16, "memory": True}
AGENTS = {
    "smc-dqn": (SMCDQN, SMCDQNConfig(**SMALL, ensemble_size=4, target_moves=8)),
    "networks": (SMCDQN, SMCDQNConfig(**SMALL, ensemble_size=4, target_moves=8, landmarks=0)),
    "bootdqn-prior": (BootDQN, BootDQNConfig(**SMALL, ensemble_size=4, min_replay_size=16, learning_rate=0.01)),
    "dqn": (DQN, DQNConfig(**SMALL, min_replay_size=16, learning_rate=0.01)),
}


class Junction(dm_env.Environment):
    """A noisy lamp glows or dims at the third step, and says which of two ways pays at the sixth."""

    def __init__(self, seed, level=0.0, unit=1.0):
        self.rng, self.level, self.unit = np.random.default_rng(seed), level, unit

    def observation_spec(self):
        return specs.Array((2,), np.float32)

    def action_spec(self):
        return specs.DiscreteArray(2)

    def reset(self):
        self.time, self.way = 0, self.rng.integers(2)
        return dm_env.restart(self.shown())

    def step(self, action):
        self.time += 1
        if self.time == 6:
            return dm_env.termination(1.0 if action == self.way else -1.0, self.shown())
        return dm_env.transition(0.0, self.shown())

    def shown(self):
        lamp = (self.time == 2) * (2 * self.way - 1) + 0.05 * self.rng.normal()
        return np.float32([self.level + self.unit * lamp, self.time / 6])


def make(name, env, seed=0, backend="numba", network=None, **changes):
    kind, config = AGENTS[name]
    spaces = env.observation_spec(), env.action_spec()
    return kind(*spaces, config=replace(config, **changes), seed=seed, backend=backend, network=network)


def play(agent, env, steps, timestep=None, passed=lambda timestep: timestep):
    actions = []
    for _ in range(steps):
        timestep = env.reset() if timestep is None or timestep.last() else timestep
        actions.append(agent.select_action(passed(timestep)))
        agent.update(passed(timestep), actions[-1], passed(timestep := env.step(actions[-1])))
    return actions, timestep


def frames_of(episode):
    """From the definition."""
    latest, average = episode[-1], episode[0]
    for earlier in episode[:-1]:
        average = (average + earlier) / 2
    return np.stack([latest, average - latest, np.max(episode, 0) - latest, np.min(episode, 0) - latest])


def test_the_frames_are_the_average_and_the_extremes_for_arrays_and_tensors():
    episode, memory = np.random.default_rng(0).normal(3, 1, (30, 5)).astype(np.float32), EpisodeMemory()
    memory.see(10 * episode[0], True, True)
    tensor = torch.from_numpy(memory.see(episode[0], True, True)).expand(2, -1, -1)
    for step in range(1, 30):
        tensor, expected = (
            advanced(tensor, torch.from_numpy(episode[step]).expand(2, -1)),
            frames_of(episode[: step + 1]),
        )
        np.testing.assert_allclose(memory.see(episode[step], False, True), expected, atol=1e-5)
        np.testing.assert_allclose(tensor[1], expected, atol=1e-5)


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_learns_to_use_a_cue_that_is_gone(name):
    play(agent := make(name, env := Junction(0)), env, 1800)
    assert np.mean(evaluate(agent, Junction(1), episodes=40, progress=False)) > 0.8  # guessing: 0, with an se of 0.16


def test_smc_dqn_does_so_in_any_units_but_not_without_memory():
    for memory in True, False:
        play(agent := make("smc-dqn", env := Junction(0, -700, 0.1), memory=memory), env, 1800)
        assert (np.mean(evaluate(agent, Junction(1, -700, 0.1), episodes=60, progress=False)) > 0.6) == memory


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_the_memory_is_the_same_for_copied_timesteps_and_without_updates(backend):
    agents = [make("dqn", Junction(0), backend=backend, min_replay_size=100) for _ in range(3)]
    play(agents[0], Junction(0), 10)
    _, timestep = play(agents[1], Junction(0), 10, passed=copy.deepcopy)
    env = Junction(0)
    for steps in 6, 4:
        agents[2].select_action(episode := env.reset())
        episode = [episode.observation]
        for _ in range(steps):
            agents[2].select_action(step := env.step(0))
            episode.append(step.observation)
    assert np.array_equal(timestep.observation, episode[-1])
    for agent in agents:
        np.testing.assert_allclose(agent.state_dict()["memory"]["frames"], frames_of(episode), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "backend"), [*((name, "numba") for name in AGENTS), ("smc-dqn", "torch"), ("bootdqn-prior", "torch")]
)
def test_an_agent_that_is_saved_or_evaluated_in_mid_episode_goes_on_exactly(name, backend, tmp_path):
    agent = make(name, env := Junction(0), backend=backend)
    _, timestep = play(agent, env, 21)
    agent.save(tmp_path / "agent")
    loaded, other_env = type(agent).load(tmp_path / "agent"), copy.deepcopy(env)
    evaluate(agent, Junction(1), episodes=1, progress=False)
    assert play(agent, env, 20, timestep)[0] == play(loaded, other_env, 20, copy.deepcopy(timestep))[0]
    assert np.array_equal(agent.q_values(timestep.observation), loaded.q_values(timestep.observation))


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_the_cells_are_the_states_and_not_the_paths_to_them(backend):
    play(agent := make("smc-dqn", env := load("deep_sea", args={"size": 4}), backend=backend), env, 60)
    assert not agent.state_dict()["cells"]["partition"]["weights"][16:].any()
    assert 4 < agent.metrics()["scales/cells"] <= 10


def test_a_cnn_gets_the_frames_as_channels_and_a_module_as_its_first_axis():
    env, shapes = load("catch/0"), set()

    def module(shape, actions):
        shapes.add(tuple(shape))
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(int(np.prod(shape)), actions))

    kind, config = AGENTS["dqn"]
    cnn = kind(env.observation_spec(), env.action_spec(), config=replace(config, network="cnn"))
    for agent in cnn, make("dqn", env, backend="auto", network=module):
        play(agent, env, 20)
        assert agent.q_values(np.zeros((4, 10, 5))).shape == (1, 4, 3)
    assert shapes == {(4, 10, 5)}
    assert cnn.state_dict()["patches"]["ranges"].tolist() == [[0, -1, 0, -1], [1, 1, 1, 0]]


@pytest.mark.parametrize("task", ["memory_len/3", "deep_sea --env-arg size=12"])
def test_a_run_on_the_device_stores_the_frames_and_resumes(task, tmp_path):
    command = f"train {task} --agent dqn --memory --backend torch --hidden-sizes 4 --min-replay-size 8 --out"
    for name, lengths in ("whole", [30]), ("resumed", [8, 30]):
        for steps in lengths:
            assert main([*command.split(), str(tmp_path / name), "--steps", str(steps)]) == 0
    whole, resumed = (read_checkpoint(tmp_path / name / "checkpoint.safetensors") for name in ("whole", "resumed"))
    assert np.array_equal(*(each["agent"]["population"]["particles"] for each in (whole, resumed)))
    replay = DQN.load(tmp_path / "resumed")._replay
    stored, episode = replay.observations.unscaled(np.arange(30)).reshape(30, 4, -1), []
    for frames, discount in zip(stored, replay.fields["discount"], strict=False):
        np.testing.assert_allclose(frames, frames_of(episode := [*episode, frames[0]]), atol=1e-6)
        episode = episode if discount else []
    assert stored[:, 1:].any()


def test_runs_with_and_without_memory_never_share_a_folder(tmp_path, capsys):
    command = ["train", "bandit/0", "--agent", "dqn", "--episodes", "2", "--out"]
    for name, first, second in ("a", ["--memory"], []), ("b", [], ["--memory"]):
        assert main([*command, str(tmp_path / name), *first]) == 0
        assert ("memory" in json.loads((tmp_path / name / "config.json").read_text())["agent_config"]) == bool(first)
        assert main([*command, str(tmp_path / name), *second]) == 2
        assert "agent_config.memory" in capsys.readouterr().err


def test_a_checkpoint_with_memory_of_version_1_opens():
    agent = DQN.load(Path(__file__).parents[1] / "fixtures" / "memory_v1.safetensors")
    _, timestep = play(twin := make("dqn", env := Junction(0), hidden_sizes=(2,)), env, 4)
    for each in agent, twin:
        play(each, copy.deepcopy(env), 1, timestep)
    np.testing.assert_allclose(*(each.state_dict()["memory"]["frames"] for each in (agent, twin)), atol=1e-6)
    assert agent.state_dict()["memory"]["frames"][2:, 0].any()
