import copy
from dataclasses import replace

import dm_env
import numpy as np
import pytest
from dm_env import specs

from ensembayes.agents import DQN, SMCDQN, BootDQN, BootDQNConfig, DQNConfig, SMCDQNConfig
from ensembayes.agents.batched import make_learner
from ensembayes.agents.batched.feed import Feed
from ensembayes.agents.health import RunawayValuesWarning
from ensembayes.agents.replay.memory import EpisodeMemory
from ensembayes.models.mlp.forms import mlp_on
from ensembayes.samplers import DivergenceError, DivergenceWarning
from ensembayes.support.timesteps import MaskedTimeStep

SIZE, ACTIONS = 24, 3
SMALL = {"hidden_sizes": (6, 5), "batch_size": 8}
CONFIGS = {
    "bootdqn-prior": BootDQNConfig(
        **SMALL, ensemble_size=4, min_replay_size=6, replay_capacity=25, mask_probability=0.7
    ),
    "bootdqn": BootDQNConfig(
        **SMALL, ensemble_size=4, min_replay_size=6, prior_scale=0, update_period=3, reward_noise=0.1
    ),
    "dqn": DQNConfig(**SMALL, min_replay_size=6, epsilon=0.3),
}
KINDS = {BootDQNConfig: BootDQN, DQNConfig: DQN, SMCDQNConfig: SMCDQN}


class Player:
    """An agent in a made-up world of a few states, with `filled` non-zero inputs, and noise if all are."""

    def __init__(self, config, seed, filled=1, device="cpu", backend="torch", masks=False):
        spaces = specs.Array((SIZE,), np.float32), specs.DiscreteArray(ACTIONS)
        self.agent = KINDS[type(config)](*spaces, config=config, seed=seed, backend=backend, device=device)
        self.rng, self.filled, self.masks, self.actions = np.random.default_rng([seed, filled]), filled, masks, []
        self.timestep = self.at(0, dm_env.restart)

    def at(self, state, kind, *reward):
        self.state, values = state, np.zeros(SIZE, np.float32)
        if self.filled < SIZE:
            values[state : state + self.filled] = 1 + state
        else:
            values[:] = 5 + np.sin(state * np.arange(SIZE)) + 0.01 * self.rng.normal(size=SIZE)
        mask = np.arange(ACTIONS) != state % 4 if self.masks else None
        return MaskedTimeStep.of(kind(*reward, values), mask)

    def step(self, action):
        self.actions.append(action)
        before, chance = self.timestep, self.rng.random()
        kind = dm_env.termination if chance < 0.1 else dm_env.truncation if chance < 0.15 else dm_env.transition
        state = (self.state + action + (action == 2) * self.rng.integers(2)) % 9
        reward = state / 4 - 1 + (action == 1) * self.rng.normal()
        after = self.at(state, kind, float(np.float32(reward)))
        self.timestep = self.at(0, dm_env.restart) if after.last() else after
        return before, action, after

    def play(self, steps):
        for _ in range(steps):
            self.agent.update(*self.step(self.agent.select_action(self.timestep)))
        return self

    @property
    def parameters(self):
        return self.agent.state_dict()["population"]["particles"]


def learner_of(agents):
    learner = make_learner(agents[0].config, [agent.state_dict() for agent in agents], agents[0].device)
    learner.replay.reserve(600)
    return learner, Feed(learner, [None] * len(agents))


def exchange(learner, feed):
    feed.send()
    feed.record()
    for work in learner.due_work():
        work()
    feed.act()
    return feed.actions()


def together(players, steps):
    """Until each has taken `steps` in all. Their agents then take the batch's states."""
    learner, feed = learner_of([player.agent for player in players])
    while feed.has_transitions or any(len(player.actions) < steps for player in players):
        for run, player in enumerate(players):
            if len(player.actions) < steps:
                feed.ask(run, player.timestep)
        for run, action in exchange(learner, feed).items():
            feed.tell(run, *players[run].step(action))
        for run in learner.unchecked():
            learner.check(run)
    for run, player in enumerate(players):
        player.agent.load_state_dict(learner.state(run))
    return learner


def assert_alike(found, expected, path="state", tolerance=1e-4):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_alike(found[key], expected[key], f"{path}/{key}", tolerance)
    elif isinstance(expected, np.ndarray | float):
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=path, strict=True)
    else:
        assert found == expected, path


@pytest.fixture(autouse=True)
def _without_tf32(monkeypatch):
    monkeypatch.setattr("ensembayes.agents.batched.learner.mlp_on", lambda *shape, tf32: mlp_on(*shape))


@pytest.fixture(params=CONFIGS)
def config(request):
    return CONFIGS[request.param]


@pytest.mark.parametrize("kind", [BootDQNConfig, DQNConfig])
@pytest.mark.parametrize(("filled", "masks"), [(2, True), (SIZE, False)])
def test_a_learner_learns_what_the_agent_does_with_numba(device, kind, filled, masks):
    """With one row in the replay, the minibatches are the same."""
    config = kind(**SMALL, min_replay_size=1, replay_capacity=1, update_period=2, learning_rate=0.003)
    teacher, pupil = Player(config, 0, filled, backend="numba", masks=masks).play(5), Player(config, 0, 1, device).agent
    start = teacher.parameters
    pupil.load_state_dict(teacher.agent.state_dict())
    learner, feed = learner_of([pupil])
    for _ in range(41):
        feed.ask(0, teacher.timestep)
        exchange(learner, feed)
        feed.tell(0, *(step := teacher.step(teacher.agent.select_action(teacher.timestep))))
        teacher.agent.update(*step)
    exchange(learner, feed)
    found, expected = learner.state(0), teacher.agent.state_dict()
    assert found.keys() == expected.keys()
    for state in found, expected:
        del state["population"]["generator"]
        state["replay"] = {key: state["replay"][key] for key in ("added", "fields")}
    keys = "population target_parameters prior_parameters optimizer replay residuals steps seen_inputs value_check"
    keys += " output_unit value_limit"
    assert_alike(*({key: state[key] for key in keys.split()} for state in (found, expected)))
    assert learner.metrics(0) == pytest.approx(teacher.agent.metrics(), rel=1e-3)
    assert np.abs(start - teacher.parameters).max() > 0.01


@pytest.mark.parametrize("fills", [(1, 3), (2, SIZE)], ids=["sparse", "mixed"])
def test_a_replay_comes_back_as_it_was_with_the_priors_that_were_waiting(fills):
    config = replace(CONFIGS["bootdqn-prior"], min_replay_size=25)
    agents = [Player(config, 0, fill, masks=True).play(10 + fill // 2).agent for fill in fills]
    learner, _ = learner_of(agents)
    for run, agent in enumerate(agents):
        assert agent.state_dict()["without_priors"]
        agent._add_priors()
        (heir := copy.deepcopy(agent)).load_state_dict(learner.state(run))
        assert_alike(*(each.state_dict()["replay"]["fields"] for each in (heir, agent)))
        for name in "observations", "next_observations":
            found, expected = (getattr(each._replay, name) for each in (heir, agent))
            assert found.is_sparse == expected.is_sparse
            rows = np.arange(len(agent._replay))
            assert np.array_equal(found.unscaled(rows), expected.unscaled(rows))


def test_the_actor_is_greedy_under_the_values_that_the_agent_reports(config):
    player = Player(replace(config, epsilon=0) if isinstance(config, DQNConfig) else config, 1, 2, masks=True).play(20)
    learner, feed = learner_of([player.agent])
    for state in range(9):
        feed.ask(0, timestep := player.at(state, dm_env.restart))
        action = exchange(learner, feed)[0]
        values = player.agent.q_values(timestep.observation)[learner.state(0)["member"]]
        assert timestep.action_mask[action]
        assert values[action] == pytest.approx(values[timestep.action_mask].max(), abs=1e-5)


@pytest.mark.parametrize("fills", [(1, 3, 2), (1, 3, SIZE)], ids=["sparse", "mixed"])
def test_each_run_computes_what_it_would_alone(config, device, fills):
    def players():
        return [Player(config, seed, fill, device, masks=seed == 1) for seed, fill in enumerate(fills)]

    # Two join in mid-run, with other step counts, as resumed runs do.
    batch = players()
    for player, start in zip(batch, (0, 13, 7), strict=True):
        together([player], start)
    learner = together(batch, 40)
    for run, (player, alone) in enumerate(zip(batch, players(), strict=True)):
        start = alone.parameters
        together([alone], 40)
        assert player.actions == alone.actions
        np.testing.assert_allclose(player.parameters, alone.parameters, rtol=0, atol=2e-3)
        assert learner.metrics(run) == pytest.approx(alone.agent.metrics(), rel=1e-2, abs=1e-6)
        assert np.abs(player.parameters - start).max() > 0.005


def test_a_run_that_is_saved_goes_on_exactly(config, tmp_path):
    whole, stopped = ([Player(config, seed, 2) for seed in range(2)] for _ in range(2))
    together(whole, 45)
    together(stopped, 35)
    stopped[0].agent.save(tmp_path / "agent")
    stopped[0].agent = type(whole[0].agent).load(tmp_path / "agent")
    together(stopped, 45)
    for player, expected in zip(stopped, whole, strict=True):
        assert np.array_equal(player.parameters, expected.parameters)


def test_a_run_that_was_asked_but_paused_remembers_its_observation_once():
    player, memory = Player(replace(CONFIGS["dqn"], memory=True), 0, SIZE).play(6), EpisodeMemory()
    memory.restore_state(player.agent.state_dict()["memory"])
    frames = memory.capture_state()["frames"].copy()
    assert frames[1:].any()
    for _ in range(2):
        Feed(learner_of([player.agent])[0], [memory]).ask(0, player.timestep)
    assert np.array_equal(memory.capture_state()["frames"], frames)


def test_a_state_with_a_counter_seed_opens():
    player, heir = Player(CONFIGS["bootdqn"], 0).play(10), Player(CONFIGS["bootdqn"], 1)
    heir.agent.load_state_dict(player.agent.state_dict() | {"counter_seed": 5})
    assert np.array_equal(heir.parameters, player.parameters)


def test_a_diverged_member_is_replaced_from_its_own_run():
    healthy, players = ([Player(CONFIGS["bootdqn-prior"], seed).play(10) for seed in range(2)] for _ in range(2))
    state = players[1].agent.state_dict()
    state["population"]["particles"][2] = np.nan
    players[1].agent.load_state_dict(state)
    together(healthy, 20)
    with pytest.warns(DivergenceWarning, match="1 of 4"):
        state = together(players, 20).state(1)
    assert np.isfinite([state["target_parameters"], state["optimizer"]["mean"], players[1].parameters]).all()
    assert state["population"]["replaced"] == 1
    assert np.array_equal(players[0].parameters, healthy[0].parameters)


def test_an_observation_that_overflows_every_member_is_an_error():
    player = Player(replace(CONFIGS["bootdqn-prior"], prior_scale=1e6), 0)
    player.timestep = dm_env.restart(np.full(SIZE, 3e38, np.float32))
    with pytest.raises(DivergenceError, match="every member"):
        together([player], 1)


def test_a_learner_clips_and_waits_as_the_agent_does():
    config = BootDQNConfig(**SMALL, min_replay_size=1, replay_capacity=1, prior_scale=100, target_update_period=1)
    teacher, pupil = (Player(config, 0, backend=backend).agent for backend in ("numba", "torch"))
    pupil.load_state_dict(start := teacher.state_dict())
    learner, feed = learner_of([pupil])
    for step in range(1, 10):
        before, after = (np.full(SIZE, 2.0 + each // 2) for each in (step, step + 1))
        timesteps = dm_env.restart(before), step % ACTIONS, dm_env.transition(0.01, after)
        teacher.update(*timesteps)
        feed.tell(0, *timesteps)
        exchange(learner, feed)
        found, expected = learner.state(0), teacher.state_dict()
        for key in "target_parameters", "residuals", "output_unit", "value_limit":
            assert_alike(found[key], expected[key], key)
        assert np.array_equal(found["target_parameters"], start["target_parameters"]) == (step < 8)


def test_only_the_run_whose_values_run_away_is_warned_of_and_only_once(monkeypatch):
    monkeypatch.setattr("ensembayes.agents.batched.learner.CHECK_PERIOD", 10)
    players = [Player(CONFIGS["bootdqn-prior"], seed).play(5) for seed in range(2)]
    state = players[1].agent.state_dict()
    state["population"]["particles"] *= 1000
    players[1].agent.load_state_dict(state)
    with pytest.warns(RunawayValuesWarning, match="by step 10,") as caught:
        learner = together(players, 30)
    assert len(caught) == 1
    assert [learner.state(run)["value_check"]["warned"] for run in range(2)] == [False, True]
