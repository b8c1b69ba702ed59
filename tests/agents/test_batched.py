import copy
from dataclasses import replace

import dm_env
import numpy as np
import pytest
import torch
from dm_env import specs

from ensembayes.agents import DQN, SMCDQN, BootDQN, BootDQNConfig, DQNConfig, SMCDQNConfig
from ensembayes.agents.batched import make_learner
from ensembayes.agents.batched.feed import Feed
from ensembayes.agents.batched.stack import entry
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
    "smc-dqn": SMCDQNConfig(**SMALL, ensemble_size=4, target_moves=2, sweeps=2, resample_below=0.95),
}
KINDS = {BootDQNConfig: BootDQN, DQNConfig: DQN, SMCDQNConfig: SMCDQN}


class Player:
    """An agent in a made-up world of a few states, with `filled` non-zero inputs, and noise if all are."""

    def __init__(self, config, seed, filled=1, device="cpu", backend="torch", masks=False, pay=0):
        spaces = specs.Array((SIZE,), np.float32), specs.DiscreteArray(ACTIONS)
        self.agent = KINDS[type(config)](*spaces, config=config, seed=seed, backend=backend, device=device)
        self.rng, self.filled, self.masks, self.actions = np.random.default_rng([seed, filled]), filled, masks, []
        self.timestep, self.pay = self.at(0, dm_env.restart), pay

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
        reward = self.pay + state / 4 - 1 + (action == 1) * self.rng.normal()
        after = self.at(state, kind, float(np.float32(reward)))
        self.timestep = self.at(0, dm_env.restart) if after.last() else after
        return before, action, after

    def alone(self, steps):
        for _ in range(steps):
            self.agent.update(*self.step(self.agent.select_action(self.timestep)))
        return self

    def teach(self, agent, steps):
        """Play on, and give the same steps to another agent, which starts from this one's state."""
        agent.load_state_dict(self.agent.state_dict())
        for _ in range(steps):
            step = self.step(self.agent.select_action(self.timestep))
            self.agent.update(*step)
            agent.update(*step)
        return agent.state_dict(), self.agent.state_dict()

    @property
    def parameters(self):
        return self.agent.state_dict()["population"]["particles"]


def together(players, steps):
    """Until each has taken `steps` in all."""
    learner = make_learner([player.agent for player in players])
    feed = Feed(learner)
    while unfinished := [run for run, player in enumerate(players) if len(player.actions) < steps]:
        for run in unfinished:
            feed.ask(run, players[run].timestep)
        for run, action in feed.actions().items():
            feed.tell(run, *players[run].step(action))
        for run in learner.unwell:
            learner.mend(run)


def assert_alike(found, expected, paths, tolerance):
    for path in paths.split():
        values, wanted = entry(found, path), entry(expected, path)
        if isinstance(wanted, dict):
            assert_alike(found, expected, " ".join(f"{path}/{key}" for key in wanted), tolerance)
        else:
            np.testing.assert_allclose(values, wanted, rtol=tolerance, atol=tolerance, err_msg=path)


@pytest.fixture(params=CONFIGS)
def config(request):
    return CONFIGS[request.param]


@pytest.mark.parametrize(("filled", "masks"), [(2, True), (SIZE, False)])
def test_boot_dqn_learns_what_it_does_with_numba(device, filled, masks):
    """With one row in the replay, the minibatches are the same."""
    config = BootDQNConfig(**SMALL, ensemble_size=3, min_replay_size=1, replay_capacity=1, update_period=2)
    teacher = Player(config, 0, filled, backend="numba", masks=masks).alone(5)
    start = teacher.parameters
    found, expected = teacher.teach(Player(config, 0, device=device).agent, 40)
    paths = "population/particles target_parameters optimizer replay/fields residuals steps seen_inputs"
    assert_alike(found, expected, paths + " value_check/observation value_check/largest_reward", 1e-4)
    assert np.abs(start - teacher.parameters).max() > 0.01


@pytest.mark.parametrize("pay", [0, 1])
@pytest.mark.parametrize(("filled", "masks"), [(2, True), (SIZE, False)])
def test_smc_dqn_counts_what_it_does_with_numba(device, filled, masks, pay):
    """Between two redraws of the cells. Without pay the total reward may have either sign, and reset `forgone`."""
    teacher = Player(CONFIGS["smc-dqn"], 0, filled, backend="numba", masks=masks, pay=pay).alone(185)
    found, expected = teacher.teach(Player(CONFIGS["smc-dqn"], 0, device=device).agent, 80)
    cells = "size current surprises landmarks weights relevance visits rewards squared_rewards latest_rows successors"
    paths = [f"partition/{key}" for key in f"{cells} arrivals streaks latest_start distances".split()]
    paths += [f"cell_values/{key}" for key in ("mean_values", "bound", "typical", "noise_sd", "hope", "forgone")]
    paths += ["value_range", "new_steps", "data/fields", "data/scaling", "data/input_counts", "data/size"]
    assert_alike(found, expected, " ".join(paths), 1e-4)
    if pay:
        assert expected["cell_values"]["forgone"] > 0
    assert expected["partition"]["size"] > 3


@pytest.mark.parametrize(("filled", "masks", "stored"), [(2, True, 2), (2, False, SIZE), (SIZE, False, SIZE)])
def test_without_its_noise_an_update_of_smc_dqn_is_that_of_numba(monkeypatch, device, filled, masks, stored):
    """The update at step 97 has all the data in each minibatch."""
    for module in "agents.mixing", "agents.batched.smc.mixing":
        monkeypatch.setattr(f"ensembayes.{module}.STEP", 0.0)
        monkeypatch.setattr(f"ensembayes.{module}.JUMP_CHANCE", 0.0)
    for module in "agents.cells.values", "agents.batched.smc.values":
        monkeypatch.setattr(f"ensembayes.{module}.RENEWAL", 0.0)
    config = replace(CONFIGS["smc-dqn"], temperature=0, resample_below=0, batch_size=97, target_moves=4)
    teacher = Player(config, 0, filled, backend="numba", masks=masks).alone(96)
    start, pupil = teacher.agent.state_dict(), Player(config, 0, device=device).agent
    allow = type(make_learner([pupil])).allow
    monkeypatch.setattr(type(pupil.seat.learner), "allow", lambda self, _, has_masks: allow(self, stored, has_masks))
    found, expected = teacher.teach(pupil, 1)
    assert not expected["new_steps"]
    optimism = teacher.agent._networks.targets.optimism
    assert optimism.value > 0
    assert optimism.usual > 0 or not masks  # the cases cover both floors
    paths = "population/particles networks/kernel/momentum networks/squares networks/count networks/targets cell_values"
    assert_alike(found, expected, paths + " mixing/moments mixing/population/weights", 2e-3)
    assert np.abs(start["population"]["particles"] - teacher.parameters).max() > 0.02
    observations = np.random.default_rng(0).normal(size=(5, SIZE))
    np.testing.assert_allclose(pupil.q_values(observations), teacher.agent.q_values(observations), atol=0.02)


def test_the_actor_is_greedy_under_the_values_that_the_agent_reports(config):
    player = Player(replace(config, epsilon=0) if isinstance(config, DQNConfig) else config, 1, 2, masks=True).alone(20)
    for state in range(9):
        timestep = player.at(state, dm_env.restart)
        action = player.agent.select_action(timestep)
        values = player.agent.q_values(timestep.observation)[player.agent.state_dict()["member"]]
        assert timestep.action_mask[action]
        assert values[action] == pytest.approx(values[timestep.action_mask].max(), abs=1e-5)


@pytest.mark.parametrize("rows", [5, 12, 40])
def test_minibatches_count_every_row_alike(rows):
    drawn = []
    player = Player(CONFIGS["smc-dqn"], 0, backend="numba").alone(rows)
    agents = [Player(CONFIGS["smc-dqn"], seed).agent for seed in range(60)]
    for agent in agents:
        agent.load_state_dict(player.agent.state_dict() | {"counter_seed": agent.seed})
    chosen, factors = make_learner(agents)._networks._minibatches()
    for own, weights in zip(chosen, factors, strict=True):
        drawn.append(own.flatten().bincount(weights.repeat(len(own)), minlength=rows) / len(own))
    counts = torch.stack(drawn)
    assert counts.shape[1] == rows
    assert ((counts.mean(0) - 1).abs() <= 4 * counts.std(0) / 60**0.5 + 1e-9).all()  # standard errors


def test_resampling_keeps_survivors_in_their_slots_and_copies_by_weight():
    learner = make_learner([Player(CONFIGS["smc-dqn"], 0).agent for _ in range(20)])
    mixing = learner._mixing
    weights, before = torch.tensor([0.05, 0.6, 0.0, 0.35], dtype=torch.float64), mixing.shares()
    mixing.log_weights[:] = weights.log()
    mixing.resample((torch.arange(20) + 0.5) / 20, 4, torch.ones(20, dtype=torch.bool))
    is_copy = mixing.shares()[:, :, None] == before[:, None]
    assert is_copy.sum((0, 1)).tolist() == (80 * weights).round().tolist()
    assert torch.equal(is_copy.any(1), is_copy.diagonal(dim1=1, dim2=2))


@pytest.mark.parametrize("fills", [(1, 3, 2), (1, 3, SIZE)], ids=["sparse", "mixed"])
def test_each_run_computes_what_it_would_alone(config, device, fills):
    def players():
        return [Player(config, seed, fill, device, masks=seed == 1) for seed, fill in enumerate(fills)]

    # Two join in mid-run, with other step counts, as resumed runs do.
    batch = [player.alone(start) for player, start in zip(players(), (0, 13, 7), strict=True)]
    together(batch, 40)
    for player, alone in zip(batch, players(), strict=True):
        start = alone.parameters
        assert player.actions == alone.alone(40).actions
        np.testing.assert_allclose(player.parameters, alone.parameters, rtol=0, atol=2e-3)
        assert player.agent.metrics() == pytest.approx(alone.agent.metrics(), rel=1e-2, abs=1e-6)
        assert np.abs(player.parameters - start).max() > 0.005


def test_a_run_that_is_saved_or_copied_goes_on_exactly(config, tmp_path):
    whole, stopped = ([Player(config, seed, 2) for seed in range(2)] for _ in range(2))
    together(whole, 45)
    together(stopped, 35)
    stopped[0].agent.save(tmp_path / "agent")
    stopped[0].agent, stopped[1].agent = type(whole[0].agent).load(tmp_path / "agent"), copy.deepcopy(stopped[1].agent)
    together(stopped, 45)
    for player, expected in zip(stopped, whole, strict=True):
        assert np.array_equal(player.parameters, expected.parameters)


def test_a_state_keeps_its_draws_through_agents_of_other_seeds(config):
    player = Player(config, 0, 2).alone(10)
    heir = copy.deepcopy(player)
    for seed in 1, 2:
        state, heir.agent = heir.agent.state_dict(), Player(config, seed).agent
        heir.agent.load_state_dict(state)
    assert np.array_equal(heir.alone(10).parameters, player.alone(10).parameters)


@pytest.mark.parametrize("name", ["bootdqn-prior", "smc-dqn"])
def test_a_diverged_member_is_replaced_from_its_own_run(name):
    healthy, players = ([Player(CONFIGS[name], seed).alone(10) for seed in range(2)] for _ in range(2))
    state = players[1].agent.state_dict()
    state["population"]["particles"][2] = np.nan
    players[1].agent.load_state_dict(state)
    together(healthy, 20)
    with pytest.warns(DivergenceWarning):
        together(players, 20)
    assert np.isfinite(players[1].parameters).all()
    assert np.array_equal(players[0].parameters, healthy[0].parameters)


@pytest.mark.filterwarnings("ignore::ensembayes.samplers.DivergenceWarning")
def test_an_observation_that_overflows_every_member_is_an_error():
    agent = Player(replace(CONFIGS["bootdqn-prior"], prior_scale=1e6), 0).agent
    with pytest.raises(DivergenceError, match="every member"):
        agent.select_action(dm_env.restart(np.full(SIZE, 3e38, np.float32)))


def test_a_run_whose_cells_are_outgrown_is_the_same_beside_one_that_has_cells():
    players = [Player(CONFIGS["smc-dqn"], seed) for seed in range(2)]
    state = players[0].alone(4).agent.state_dict()
    state["partition"]["is_outgrown"] = True
    players[0].agent.load_state_dict(state)
    players.append(copy.deepcopy(players[0]))
    together(players[:2], 20)
    assert players[0].actions == players[2].alone(16).actions
    assert_alike(*(players[run].agent.state_dict() for run in (0, 2)), "population/particles partition/relevance", 1e-3)


def test_unlike_agents_are_refused():
    with pytest.raises(ValueError, match="one shape and config"):
        make_learner([Player(CONFIGS[name], 0).agent for name in ("bootdqn", "bootdqn-prior")])
