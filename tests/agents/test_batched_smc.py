import copy
from dataclasses import replace
from types import SimpleNamespace

import dm_env
import numpy as np
import pytest
import torch
from dm_env import specs

from ensembayes.agents import SMCDQN, SMCDQNConfig
from ensembayes.agents.batched import can_batch
from ensembayes.agents.batched.smc.replay import WeightedRows, minibatches
from ensembayes.agents.batched.smc.saved import States
from ensembayes.agents.batched.smc.weights import Populations
from ensembayes.agents.batched.tensors import host_copy
from ensembayes.agents.migrations import read_checkpoint
from ensembayes.agents.novelty import POOL
from ensembayes.agents.td.model import Minibatches
from ensembayes.agents.td.posterior import TDPosterior
from ensembayes.experiments.cli import main
from ensembayes.experiments.rl.runs.run import _fits_program
from ensembayes.experiments.rl.sweeps.batch import plan_batches
from ensembayes.models.mlp.forms import mlp_on
from ensembayes.samplers import DivergenceError, DivergenceWarning, Population
from ensembayes.samplers.kernels.counter import as_uniform, keys_for, words
from ensembayes.samplers.prior import LaplacePrior
from ensembayes.support import InputError

from ..experiments.test_batches import jobs
from ..experiments.test_programs import Recording
from .test_batched import SIZE, Player, assert_alike, exchange, learner_of, together

SMALL = {"hidden_sizes": (6, 5), "ensemble_size": 4, "batch_size": 8, "update_period": 8, "target_moves": 3}
USUAL = SMCDQNConfig(**SMALL, landmarks=0, early_updates=False)
PLAIN = replace(USUAL, novelty_scale=0)
PAPER = replace(SMCDQNConfig.paper(), **SMALL, data_moves=2, cycle_length=4)


@pytest.fixture(autouse=True)
def exact_products(monkeypatch):
    for module in "learner", "novelty":
        monkeypatch.setattr(f"ensembayes.agents.batched.smc.{module}.mlp_on", lambda *shape, tf32=False: mlp_on(*shape))


@pytest.fixture(params=[USUAL, PAPER], ids=["usual", "paper"])
def config(request):
    return request.param


def learner_like(player, device="cpu"):
    pupil = Player(player.agent.config, 0, 1, device).agent
    pupil.load_state_dict(player.agent.state_dict())
    return learner_of([pupil])


def without_frames(state):
    """What remains is the same whoever wrote it."""
    data = state["model"]["data"]
    data["fields"].pop("barred", None)
    for holder, keys in (
        (data, "frames observations next_observations"),
        (state, "rng current member actor made_with generator"),
    ):
        for key in keys.split():
            del holder[key]
    del state["kernel"]["generator"], state["kernel"]["stream"], state["value_check"]["initial_size"]
    return state


@pytest.mark.parametrize(
    ("config", "filled"),
    [
        (replace(PLAIN, return_steps=1), 2),
        (replace(PLAIN, return_steps=1, discount=1.0, likelihood_sd=0.5), SIZE),
        (replace(PAPER, precondition=False, likelihood_sd=3.0), 2),
    ],
    ids=["sparse", "dense", "paper"],
)
def test_a_learner_learns_what_the_agent_does_with_numba(device, config, filled):
    """Nothing is left to chance without noise or resampling, and with minibatches that hold all the rows."""
    config = replace(config, batch_size=48, temperature=0.0, resample_below=0.0)
    teacher = Player(config, 0, filled, backend="numba", masks=True)
    (learner, feed), start = learner_like(teacher, device), teacher.parameters
    for _ in range(26):
        feed.ask(0, teacher.timestep)
        exchange(learner, feed)
        feed.tell(0, *(step := teacher.step(teacher.agent.select_action(teacher.timestep))))
        teacher.agent.update(*step)
    exchange(learner, feed)
    found, expected = learner.state(0), teacher.agent.state_dict()
    np.testing.assert_allclose(*(np.sort(state.pop("residuals")) for state in (found, expected)), atol=2e-3)
    assert_alike(without_frames(found), without_frames(expected), tolerance=2e-3)
    assert learner.metrics(0) == pytest.approx(teacher.agent.metrics(), rel=5e-3)
    assert np.abs(start - teacher.parameters).max() > 0.01
    assert np.ptp(teacher.agent.weights) > 0.01


@pytest.mark.parametrize("steps", [0, 5, 20])
def test_an_agents_state_comes_back_as_it_was(config, steps):
    player = Player(replace(config, update_period=4), 0, 2, masks=True).play(steps)
    assert_alike(without_frames(learner_like(player)[0].state(0)), without_frames(player.agent.state_dict()))


@pytest.mark.parametrize("filled", [2, SIZE])
def test_long_returns_and_the_mass_are_the_agents(device, filled):
    player = Player(PLAIN, 1, filled, backend="numba", masks=True).play(64)
    model, particles = player.agent._model, player.agent.population.particles
    model.targets.error_sd /= 20  # so that some actions are off the policy
    learner, rows = learner_like(player, device)[0], np.random.default_rng(0).permutation(64)
    chances, batch = torch.linspace(0.05, 0.99, 64, device=device)[None], torch.as_tensor(rows, device=device)[None]
    counts = np.ceil(np.log(host_copy(chances)[0, rows]) / np.log(7 / 8)).astype(int)
    learner.due.fill_(True)
    for _ in range(2):  # the second heeds the first's judgement of the actions
        found = learner._model.targets(learner._network, learner._parameters, batch, chances)
        assert_alike(host_copy(found[0]), model.targets(particles, rows, counts))
    assert 0 < model.data.fields["off_policy"].sum() < 60
    assert np.array_equal(learner.replay.state(0)["fields"]["off_policy"], model.data.fields["off_policy"][:64])

    batches = WeightedRows(batch.view(1, 8, 8), torch.ones(1, 8, 8, device=device))
    posterior = TDPosterior(model, Minibatches(*(host_copy(each[0]) for each in batches)), [(1.0, particles)])
    blocks = learner._moves._blocks(learner._parameters, batches.rows)
    for block, expected in zip(blocks, posterior.mass_blocks(particles), strict=True):
        torch.testing.assert_close(block.root[0].cpu(), expected.root, rtol=1e-3, atol=1e-4)
    learner._moves.move(learner.due, learner._parameters, batches, found, learner._seen_inputs)
    assert_alike(learner.state(0)["kernel"]["inverse_root_mass"], posterior.curvature(particles).rsqrt().numpy())


@pytest.mark.parametrize("masks", [False, True])
def test_the_widened_targets_and_values_are_the_agents(device, masks):
    player = Player(replace(USUAL, return_steps=1), 1, 2, backend="numba", masks=masks).play(64)
    agent, rows = player.agent, np.arange(64)
    learner, targets = learner_like(player, device)[0], agent._model.targets
    learner.due.fill_(True)
    learner._model.fit_widening(torch.full_like(learner._model.widening, 0.25), torch.full_like(learner.steps, 9000))
    targets.fit_widening(0.25, 9000)
    assert float(learner._model.widening) == pytest.approx(targets.widening)
    assert targets.widening == 0 if masks else 0.5 < targets.widening < 0.75 * 0.9
    batch = torch.as_tensor(rows, device=device)[None]
    found = learner._model.targets(learner._network, learner._parameters, batch, torch.ones_like(batch))
    assert_alike(host_copy(found[0]), targets(agent.population.particles, rows, np.ones_like(rows)))
    np.testing.assert_allclose(host_copy(learner._values(0)), agent._recent_values(), rtol=1e-4, atol=1e-5)


def test_the_surprises_are_the_agents(device):
    player = Player(replace(PLAIN, batch_size=48), 1, 2, backend="numba").play(64)
    model, rows = player.agent._model, np.arange(24, 64)
    model.data.fields["reward"][[3, 5, 30, 40]] = 50, 0, 70, -90
    model.surprises[:2] = 3, 5
    model.errors._count *= 100  # so that the wild rewards do not swamp the sd
    model.errors._squares *= 100
    learner = learner_like(player, device)[0]
    learner.due.fill_(True)
    batch = torch.as_tensor(rows, device=device).view(1, 1, -1)
    learner._model.forecast(learner._parameters, WeightedRows(batch, torch.ones_like(batch)))
    player.agent._model.value_range.clear()
    player.agent._model.value_range.fit(player.agent._rows_learned)
    model.forecast(player.agent.population.particles, rows)
    assert learner._model.surprises[0].tolist() == model.surprises.tolist()
    assert model.surprises[:2].tolist() == [30, 3]
    assert not {5, 40} & set(model.surprises)


def test_the_value_range_is_the_agents_in_windows_of_any_size(device, monkeypatch):
    monkeypatch.setattr("ensembayes.agents.batched.smc.value_range._ROWS_AT_ONCE", 14)
    agents = [Player(replace(PLAIN, update_period=99), seed, 1, device).play(60).agent for seed in range(2)]
    agents[1]._model.data.fields["reward"][:30] *= np.arange(30) % 13 == 12
    agents[1]._model.data.fields["reward"][40] = 1e3
    ranges = learner_of(agents)[0]._model.value_range
    for counts in (3, 9), (4, 20), (33, 20), (34, 45), (60, 60):
        ranges.fit(torch.tensor(counts, device=device))
        found = torch.stack([ranges.peak, ranges.gain_rate, ranges.longest_episode, *ranges.limits], 1).tolist()
        for run, sizes in enumerate(agent._model.value_range for agent in agents):
            sizes.fit(counts[run])
            assert found[run] == pytest.approx([sizes.peak, sizes.gain_rate, sizes.longest_episode, *sizes.limits])
            assert ranges.largest[run, ranges.largest[run] != 0].tolist() == sizes.largest.tolist()


def test_the_actor_changes_within_an_episode_as_often_as_the_handover_says():
    player = Player(replace(PLAIN, handover_chance=0.4, update_period=999), 0)
    (learner, feed), members = learner_like(player), []
    step = dm_env.transition(0.0, player.timestep.observation)
    for _ in range(200):
        feed.ask(0, step)
        feed.tell(0, step, exchange(learner, feed)[0], step)
        members.append(int(learner._member[0]))
    chance = 0.4 * (1 - 1 / PLAIN.ensemble_size)
    assert abs(np.mean(np.diff(members) != 0) - chance) < 3.5 * (chance * (1 - chance) / 200) ** 0.5


def test_acting_and_its_cost_are_the_agents(device):
    player = Player(replace(USUAL, memory=True, handover_chance=0), 2, 2, backend="numba", masks=True).play(16)
    player.agent._novelty._networks[:, -51 * 3 :] *= 0.2  # or wholly new actions would tie
    agent, (learner, feed) = player.agent, learner_like(player, device)
    feed._readers[0] = copy.deepcopy(agent._reader)
    before = agent._budget.forgone
    for _ in range(7):
        feed.ask(0, player.timestep)
        action = exchange(learner, feed)[0]
        agent._acting_member = lambda _: learner._actors[0].cpu()
        assert agent.select_action(player.timestep) == action
        feed.tell(0, *(step := player.step(action)))
        agent.update(*step)
    exchange(learner, feed)
    assert learner.state(0)["budget"]["forgone"] == pytest.approx(agent._budget.forgone, rel=1e-4)
    assert agent._budget.forgone > before
    for forgone in 100.0, 1e4:
        agent._budget.forgone = learner._budget._forgone[0] = forgone
        agent._budget.fit(0.5 * agent._budget._unit, 99)
        learner._budget.fit(~learner.due, 0.5 * learner._budget._unit, torch.full_like(learner.steps, 99))
        assert_alike(learner._budget.state(0), agent._budget.capture_state())


@pytest.mark.parametrize("filled", [2, SIZE])
def test_novelty_learns_what_the_agents_does_from_the_same_draws(device, filled, monkeypatch):
    for module in "novelty", "batched.smc.novelty":
        monkeypatch.setattr(f"ensembayes.agents.{module}.ROUNDS", 2)
    player = Player(replace(USUAL, memory=filled == SIZE), 0, filled, backend="numba", masks=True).play(24)
    agent = player.agent
    agent._model.surprises[:2] = 3, 7
    learner = learner_like(player, device)[0]
    novelty, data = learner._novelty, agent._model.data
    chances = iter(host_copy(as_uniform(words(novelty._keys, novelty._steps, 2 * POOL)).double()).reshape(4, -1))
    rng = SimpleNamespace(
        random=lambda shape: next(chances).reshape(shape), integers=lambda end, size: (next(chances) * end).astype(int)
    )
    agent._novelty.learn(rng, agent._model.surprises)
    novelty.learn(~learner.due, learner._model.surprises)
    agent._sample_at = 0
    agent._fit_scales()
    learner._fit_inputs(~learner.due)
    assert_alike(novelty.state(0), agent._novelty.capture_state())
    assert_alike(learner.replay.scaling.state(0), data.scaling.capture_state())


def test_minibatches_are_unbiased_and_come_in_epochs_while_rows_are_few(device):
    available = torch.tensor([3, 12, 100], device=device).repeat(500)
    keys = keys_for([(0, "rows")], device) + torch.arange(len(available), device=device)
    rows, factors = minibatches(keys, torch.zeros_like(keys), available, 6, 4)
    totals = torch.zeros(len(keys), 100, device=device).scatter_add(1, rows.flatten(1), factors.flatten(1)).cpu() / 6
    assert (totals[0::3] == (torch.arange(100) < 3)).all()
    assert (totals[1::3] == (torch.arange(100) < 12)).all()
    assert (totals[2::3].mean(0) - 1).abs().max() < 0.4  # 4.4 standard errors
    assert len(rows[1::3, 0].unique(dim=0)) > 450


def test_resampling_and_acting_follow_the_weights(device):
    weights, runs = torch.tensor([0.7, 0.0, 0.2, 0.1], dtype=torch.float64, device=device), 200
    particles = torch.arange(4.0, device=device).repeat(runs + 1, 1)[..., None]
    states = States([Population(particles[0]).capture_state()] * (runs + 1), torch.device(device))
    populations, due = Populations(states, particles), torch.arange(runs + 1, device=device) < runs
    populations.reweight(due, (weights.log() - 1e9).expand(runs + 1, -1))
    learner, offsets = learner_of([Player(PLAIN, 0, 1, device).agent])[0], (torch.arange(runs + 1) + 0.5) / runs
    learner._weights = populations
    members = learner._drawn_member(offsets.double().to(device))[:runs]
    clones = populations.resample(due, 0.5, offsets.to(device))
    for drawn in members, particles[:runs].flatten().long():
        torch.testing.assert_close(drawn.bincount().double() / len(drawn), weights)
    assert torch.equal(particles[..., 0] != torch.arange(4, device=device), clones)
    assert particles[-1, :, 0].tolist() == [0, 1, 2, 3]
    assert (~clones).sum(1).tolist() == [len(each.unique()) for each in particles]
    assert populations.ess.tolist() == pytest.approx([4] * (runs + 1))


def test_a_clone_keeps_the_prior_on_its_first_layer_and_all_else_as_it_was():
    learner = learner_of([Player(replace(PAPER, ensemble_size=50, prior_sd=2.0), 0, 3).play(7).agent])[0]
    source, seen = learner._parameters[0, 0].clone(), learner._seen_inputs[0]
    learner.due.fill_(True)
    learner._reweight(-1e3 * torch.arange(50.0, dtype=torch.float64)[None], "data")
    assert torch.equal(learner._parameters[0, 0], source)
    assert (learner._parameters[0, :, SIZE * 6 :] == source[SIZE * 6 :]).all()
    clones, rows = map(learner._network.first_weights, (learner._parameters[0, 1:], source))
    assert float((clones - (1 - 0.3**2) ** 0.5 * rows)[:, seen].std()) == pytest.approx(0.6, rel=0.1)
    assert float(clones[:, ~seen].std(0).mean()) == pytest.approx(2, rel=0.1)


@pytest.fixture
def little_novelty(monkeypatch):
    for name, value in ("ROUNDS", 2), ("STEPS", 2), ("POOL", 16):
        monkeypatch.setattr(f"ensembayes.agents.batched.smc.novelty.{name}", value)


@pytest.mark.usefixtures("little_novelty")
def test_each_run_computes_what_it_would_alone(config, device):
    def players():
        return [Player(config, seed, fill, device, masks=seed == 1) for seed, fill in enumerate((2, 3, SIZE))]

    batch = players()
    for player, start in zip(batch, (0, 13, 7), strict=True):
        together([player], start)
    learner = together(batch, 25)
    for run, (player, alone) in enumerate(zip(batch, players(), strict=True)):
        together([alone], 25)
        assert player.actions == alone.actions
        np.testing.assert_allclose(player.parameters, alone.parameters, rtol=0, atol=2e-3)
        assert learner.metrics(run) == pytest.approx(alone.agent.metrics(), rel=1e-2, abs=1e-6)


@pytest.mark.usefixtures("little_novelty")
def test_a_run_that_is_saved_goes_on_exactly(config, device, tmp_path):
    whole, stopped = (Player(config, 0, 2, device).play(7) for _ in range(2))
    together([whole], 25)
    together([stopped], 13)
    stopped.agent.save(tmp_path / "agent")
    stopped.agent = SMCDQN.load(tmp_path / "agent", device=device)
    together([stopped], 25)
    np.testing.assert_equal(*(without_frames(player.agent.state_dict()) for player in (whole, stopped)))
    assert stopped.play(8).agent.state_dict()["rows_learned"] == 32


@pytest.mark.parametrize("config", [PLAIN, PAPER], ids=["usual", "paper"])
def test_divergence_stays_with_its_own_run(config, device):
    def players(*lost):
        made = [Player(config, seed, 1, device).play(7) for seed in range(len(lost))]
        for player, count in zip(made, lost, strict=True):
            player.agent.population.particles[:count] = torch.nan
        return made

    def update(players):
        learner, feed = learner_of([player.agent for player in players])
        for run, player in enumerate(players):
            feed.tell(run, *player.step(0))
        exchange(learner, feed)
        return learner

    learner, healthy = update(players(0, 1, 4)), update(players(0, 0, 0))
    assert learner.unchecked() == [1, 2]
    with pytest.warns(DivergenceWarning, match="1 of 4"):
        learner.check(1)
    with pytest.raises(DivergenceError, match="every member"):
        learner.check(2)
    state = learner.state(1)
    assert all(each[1].isfinite().all() for each in (learner._parameters, learner._targets, learner._moves.momentum))
    assert np.isfinite(state["population"]["weights"]["log"]).all()
    assert state["population"]["replaced"] >= 1
    assert torch.equal(learner._parameters[0], healthy._parameters[0])


@pytest.mark.usefixtures("little_novelty")
@pytest.mark.parametrize("filled", [2, SIZE], ids=["sparse", "dense"])
def test_what_becomes_a_graph_can_be_replayed_and_reads_nothing(config, filled):
    def launch(work):
        if work.__name__ in graphs:
            return graphs[work.__name__].replay()
        with Recording() as graphs[work.__name__]:
            work()

    players, graphs = [Player(config, 0, filled).play(7) for _ in range(2)], {}
    together(players[:1], 17)
    learner, feed = learner_of([(player := players[1]).agent])
    learner.replay.widen(filled)
    for step in range(7, 18):
        feed.ask(0, player.timestep)
        feed.send()
        launch(feed.record)
        for work in learner.due_work():
            launch(work)
        if step < 17:
            launch(feed.act)
            feed.tell(0, *player.step(feed.actions()[0]))
    assert np.array_equal(learner._parameters[0], players[0].parameters)
    assert len(graphs) == 3 + bool(config.novelty_scale)
    names = {str(operation) for graph in graphs.values() for operation, *_ in graph.operations}
    assert not [name for name in names if any(read in name for read in ("_local_scalar", "lift_fresh", ".nonzero"))]


def test_runs_of_one_age_never_wait(config):
    config = replace(config, early_updates=True, slowdown_steps=100, update_period=5)
    learner, learned, step = learner_of([Player(config, 0).agent])[0], 0, 0
    while step < 400:
        learner._plan([step], [step - learned])
        for step in range(step + 1, (end := step + learner.update_period) + 1):  # noqa: B020
            moves = step - learned >= config.period_at(step)
            assert (moves or bool(config.novelty_scale and step % 8 == 0)) == (step == end)
            learned = step if moves else learned


def test_a_replay_that_would_outgrow_the_memory_is_refused(monkeypatch):
    replay = learner_of([Player(PLAIN, 0).agent])[0].replay
    monkeypatch.setattr("ensembayes.agents.batched.smc.replay.free_memory", lambda: 1e6)
    replay.reserve(2000)
    with pytest.raises(InputError, match="lower --batch-runs"):
        replay.reserve(100_000)
    assert replay.shape[1] < 3000


def test_what_a_learner_does_not_state_runs_one_by_one():
    assert can_batch(USUAL, 4096)
    assert can_batch(SMCDQNConfig.paper(), 5000)
    assert not can_batch(replace(USUAL, memory=True), 2000)
    for change in {"landmarks": 16}, {"network": "cnn"}, {"reweight_networks": True}, {"resampling": "stratified"}:
        assert not can_batch(replace(USUAL, **change))


def test_batches_are_smaller_for_longer_runs(tmp_path):
    planned = (jobs(tmp_path, "catch/0", 8, USUAL, episodes) for episodes in (100, 10**6))
    assert [[len(batch.jobs) for batch in plan_batches(each, 64)] for each in planned] == [[8], [2] * 4]


def test_a_command_runs_a_learner_unless_the_agent_has_a_users_parts(device, tmp_path):
    def particles(name, *lengths):
        command = f"train catch/0 --preset paper --backend torch --device {device} --out {tmp_path / name} --steps"
        flags = "--ensemble-size 3 --hidden-sizes 6 --batch-size 4 --update-period 4 --data-moves 1 --target-moves 2"
        assert all(main(f"{command} {steps} {flags}".split()) == 0 for steps in lengths)
        saved = read_checkpoint(tmp_path / name / "checkpoint.safetensors")
        assert "batched_env" in saved["run"]
        return saved["agent"]["population"]["particles"]

    assert np.array_equal(particles("whole", 13), particles("parts", 6, 13))
    spaces = specs.Array((SIZE,), np.float32), specs.DiscreteArray(3)
    usual, moved = (SMCDQN(*spaces, config=PAPER, backend="torch") for _ in range(2))
    moved.move = lambda posterior: None
    own_prior = SMCDQN(*spaces, config=PAPER, backend="torch", prior=LaplacePrior())
    assert [_fits_program(agent) for agent in (usual, moved, own_prior)] == [True, False, False]
