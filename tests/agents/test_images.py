import json
from pathlib import Path

import dm_env
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from ensembayes.agents import DQN, SMCDQN, BootDQN, BootDQNConfig, DQNConfig, SMCDQNConfig
from ensembayes.envs import KeepShape, from_gymnasium, load
from ensembayes.experiments import evaluate, train
from ensembayes.experiments.cli import main
from ensembayes.samplers.networks.inputs import Inputs


class Bars(gymnasium.Env):
    """Say whether a bar of bytes stands or lies, on a noisy ground. The `flip` reverses the answer."""

    observation_space = spaces.Dict(flip=spaces.Discrete(2), image=spaces.Box(0, 255, (2, 5, 5), np.uint8))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        stands, flip, row, column = self.np_random.integers([2, 2, 3, 3])
        image = self.np_random.integers(40, size=(2, 5, 5), dtype=np.uint8)
        image[0, row : row + 1 + 2 * stands, column : column + 3 - 2 * stands] = 255
        self.answer, self.shown = stands ^ flip, {"flip": flip, "image": image}
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == self.answer), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent_class", "config"),
    [
        (SMCDQN, SMCDQNConfig(network="cnn", ensemble_size=3, hidden_sizes=(16,))),
        (BootDQN, BootDQNConfig(network="cnn", ensemble_size=3, hidden_sizes=(16,), prior_scale=1, learning_rate=0.01)),
        (DQN, DQNConfig(network="cnn", learning_rate=0.01, epsilon=0.3)),
    ],
)
def test_the_cnn_learns_from_bytes_and_the_inputs_beside_them(agent_class, config, play):
    env = from_gymnasium(Bars())
    agent = agent_class(env.observation_spec(), env.action_spec(), config=config)
    play(agent, env, 1200)
    # Guessing has a standard error of 0.05.
    assert np.mean(evaluate(agent, Bars(), episodes=100, progress=False)) > 0.5 + 7 * 0.05


def test_an_agent_with_the_cnn_goes_on_exactly_from_its_file(make_agent, platform, play, tmp_path):
    agent = make_agent(from_gymnasium(Bars()), brief=True, network="cnn", filters=3, ensemble_size=2, **platform)
    play(agent, from_gymnasium(Bars()), 20)
    agent.save(tmp_path / "agent.safetensors")
    loaded = type(agent).load(tmp_path / "agent.safetensors", device=platform["device"])
    assert play(loaded, from_gymnasium(Bars(), seed=1), 10) == play(agent, from_gymnasium(Bars(), seed=1), 10)
    observation = from_gymnasium(Bars()).reset().observation
    np.testing.assert_allclose(loaded.q_values(observation), agent.q_values(observation), rtol=1e-5)


def test_an_agent_of_format_4_opens_whole(play):
    agent, env = SMCDQN.load(Path(__file__).parents[1] / "fixtures/smc_dqn_v4.safetensors"), from_gymnasium(Bars())
    assert agent._cells._partition.counts.visits.sum() == agent._steps == 8
    play(agent, env, 4)
    assert agent._cells._partition.counts.visits.sum() == agent._steps == 12


def brightening(step):
    return (np.arange(32).reshape(4, 4, 2) % 7 * (step + 1)).astype(np.uint8)


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("version", [7, 8])
def test_the_cnn_s_priors_follow_an_image_that_brightens(version, backend):
    """The stored agents have taken 12 steps, of which they keep 8. Step t pays t, for the action t % 2."""
    agent = BootDQN.load(Path(__file__).parents[1] / f"fixtures/bootdqn_cnn_v{version}.safetensors", backend=backend)
    fit, fitted = agent._fit, []

    def priors(steps):
        images = Inputs(np.array([brightening(step).ravel() for step in steps], np.float32))
        return 5 * torch.as_tensor(agent._network.forward(agent._prior_parameters, images)).numpy().swapaxes(0, 1)

    def checked_fit(rows):
        fields = {name: values[rows] for name, values in agent._replay.fields.items()}
        fitted.extend(steps := fields["reward"].astype(int))
        np.testing.assert_array_equal(agent._replay.observations.unscaled(rows).max(1), 6 * (steps + 1))
        offsets = steps[:, None] / agent._unit - priors(steps)[range(len(rows)), :, steps % 2]
        np.testing.assert_allclose(fields["offset"], offsets, atol=1e-4)
        np.testing.assert_allclose(fields["next_prior"], priors(steps + 1), atol=1e-4)
        return fit(rows)

    agent._fit = checked_fit
    for step in range(12, 30):
        agent.update(
            dm_env.transition(0.0, brightening(step)), step % 2, dm_env.transition(step, brightening(step + 1))
        )
    assert min(fitted) < 12 < max(fitted)


def test_a_run_with_the_cnn_is_extended_evaluated_and_kept_apart_from_the_mlp_s(tmp_path, capsys):
    command = f"train catch/0 --agent dqn --out {tmp_path} --steps".split()
    assert main([*command, "5", "--network", "cnn"]) == 0
    assert main([*command, "9", "--config", str(tmp_path / "config.json")]) == 0
    assert json.loads((tmp_path / "summary.json").read_text())["resumed_from_step"] == 5
    assert main(["evaluate", str(tmp_path), "--episodes", "1"]) == 0
    assert main([*command, "12"]) == 2
    assert "network is 'cnn' there" in capsys.readouterr().err


def test_a_cnn_without_an_image_is_refused(tmp_path, capsys):
    assert main(["train", "CartPole-v1", "--network", "cnn", "--out", str(tmp_path)]) == 2
    assert "needs an image" in capsys.readouterr().err


def test_a_world_that_outgrows_the_cells_is_left_to_the_networks(play):
    env = load("catch/0")
    config = SMCDQNConfig(landmarks=32, ensemble_size=3, hidden_sizes=(4,), target_moves=1)
    play(agent := SMCDQN(env.observation_spec(), env.action_spec(), config=config), env, 20)
    assert agent.metrics()["scales/network_share"] == pytest.approx(1)


@pytest.mark.parametrize(("wrap", "shape"), [(KeepShape, (2, 5, 5)), (lambda env: env, (50,))])
def test_a_network_of_one_s_own_gets_the_shape_only_if_it_asks(wrap, shape, tmp_path):
    def network(observation_shape, num_actions):
        assert observation_shape == shape
        return nn.Sequential(nn.Flatten(), nn.Linear(50, num_actions))

    def make():
        return wrap(gymnasium.wrappers.FilterObservation(Bars(), ["image"]))

    env = from_gymnasium(make())
    agent = DQN(env.observation_spec(), env.action_spec(), network=network)
    summary = train(agent, make(), steps=2, eval_every=2, eval_env=make(), out=tmp_path, progress=False)
    assert env.reset().observation.shape == shape
    assert 0 <= summary["last_evaluation"] <= 1


def test_keeping_the_shape_drops_no_part():
    with pytest.raises(ValueError, match="have other parts"):
        from_gymnasium(KeepShape(Bars()))


@pytest.mark.parametrize(
    ("name", "size", "image"),
    [("MinAtar/Breakout-v1", 400, (0, (10, 10, 4))), ("MiniGrid-Empty-5x5-v0", 151, (4, (7, 7, 3)))],
)
def test_other_packages_environments_load_by_name(name, size, image):
    env = load(name)
    assert env.reset().observation.shape == env.step(0).observation.shape == (size,)
    assert env.observation_spec().image == env.observation_spec().replace(name="other").image == image


def test_text_is_left_out_with_a_warning_once_it_changes():
    env = load("MiniGrid-Fetch-5x5-N2-v0")
    with pytest.warns(UserWarning, match="'mission' changes") as caught:
        [env.reset() for _ in range(5)]
    assert len(caught) == 1


def test_a_name_imports_no_package_that_is_not_made_for_gymnasium(tmp_path, monkeypatch):
    (tmp_path / "mazes-1.dist-info").mkdir()
    (tmp_path / "mazes-1.dist-info/METADATA").write_text("Name: Mazes\nRequires-Dist: numpy\n")
    (tmp_path / "mazes.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match="unknown environment"):
        load("Mazes-Small-v0")
