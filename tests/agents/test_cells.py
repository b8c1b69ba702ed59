import numpy as np
import pytest
import torch

from ensembayes.agents import SMCDQNConfig
from ensembayes.agents.cells.counts import SUCCESSORS, Counts, count_step
from ensembayes.agents.cells.mixing import Mixing
from ensembayes.agents.cells.partition import Partition
from ensembayes.agents.cells.values import CellValues
from ensembayes.agents.replay import GrowingReplay, Transition, read_observation


def filled(steps, size, num_actions, capacity=256, **settings):
    """`steps` are (observation, action, reward, discount, next observation)."""
    data, config = GrowingReplay(size), SMCDQNConfig(landmarks=capacity, **settings)
    partition = Partition(data, num_actions, config, np.random.default_rng(0))
    values = CellValues(partition, config, torch.Generator().manual_seed(0))
    for start, action, reward, discount, end in steps:
        transition = Transition(
            read_observation(start, size, 0), action, reward, discount, read_observation(end, size, 0)
        )
        known = partition.size
        values.record(transition, partition.record(data.record(transition)), known)
        if partition.is_stale:
            values.move(10.0, 10.0, 1)
        if partition.is_outgrown:
            break
    return partition, values


def walk(rng, count, noise=0):
    """Two slow coordinates in different units and far from 0, then `noise` inputs that mean nothing."""
    angles = np.cumsum(rng.normal(0, 0.05, (count + 1, 2)), 0)
    points = np.c_[np.sin(angles) * [100, 0.01] + [1e4, -1], rng.normal(size=(count + 1, noise))].astype(np.float32)
    return points, [(points[t], 0, 0.0, 1.0, points[t + 1]) for t in range(count)]


def test_noise_is_left_out_and_the_nearest_landmark_is_that_of_a_plain_search():
    points, steps = walk(np.random.default_rng(0), 800, noise=3)
    partition, _ = filled(steps, 5, 1)
    assert (partition.relevance.weights > 0).tolist() == [True, True, False, False, False]
    landmarks, weights = partition._landmarks.points[:, : partition.size].T, partition._landmarks.weights
    distances = np.square(points[:, None].astype(float) - landmarks) @ weights
    assert partition.size > 5
    np.testing.assert_array_equal(partition.cells_of(points), distances.argmin(1))


@pytest.mark.parametrize("count", [8, 40])
def test_the_cells_count_every_step_unless_the_states_outgrow_them(count):
    rng = np.random.default_rng(0)
    states = np.eye(count, dtype=np.float32)[np.arange(301) % count] + rng.normal(0, 0.01, (301, count))
    partition, _ = filled([(states[t], 0, 1.0, 1.0, states[t + 1]) for t in range(300)], count, 1, capacity=16)
    assert partition.is_outgrown == (count > 16)
    assert partition.data.fields["next_cell"].max() < partition.size
    assert partition.is_outgrown or partition.counts.visits.sum() == partition.counts.rewards.sum() == 300


@pytest.mark.parametrize("noise", [0, 0.01])
def test_states_that_come_back_are_kept_apart_however_much_a_step_changes(noise):
    """Six views differ in half of 40 pixels. One more pixel shows a key, which is seldom taken or put down."""
    rng = np.random.default_rng(0)
    views, has_key = rng.integers(2, size=(6, 40))[np.arange(601) % 6], np.arange(601) // 50 % 2
    states = (np.c_[views, has_key] + rng.normal(0, noise, (601, 41))).astype(np.float32)
    partition, _ = filled([(states[t], 0, 0.0, 1.0, states[t + 1]) for t in range(600)], 41, 1)
    assert len(set(partition.cells_of(states))) == 12


@pytest.mark.parametrize(("streak", "expected"), [(5, 55 / 105), (25, 1)])
def test_only_an_unlikely_streak_refutes_the_frequencies(streak, expected):
    counts = Counts.with_room(1, 1)
    for to in [1, 2] * 50 + [1] * streak:
        count_step(counts, 0, 0, 0.0, 1.0, to, 0)
    assert counts.chances()[0, 0, :2].tolist() == pytest.approx([expected, 1 - expected])
    count_step(counts, 0, 0, 0.0, 1.0, 2, 0)
    assert counts.chances()[0, 0, 1] == pytest.approx(51 / (101 + streak))


@pytest.mark.parametrize(
    ("rewards", "fades"), [((10, 0), True), ((10, 10), False), ((0, -10), False), ((10, -11), False)]
)
def test_exploration_fades_only_as_known_gains_are_passed_up(rewards, fades):
    here = np.ones(1)
    _, values = filled([(here, t % 2, rewards[t % 2], 0.0, here) for t in range(700)], 1, 2)
    values.move(10.0, 10.0, 1)
    assert values.exploration < 1e-3 if fades else values.exploration == 1


@pytest.mark.parametrize("pay", [1.0, -1.0])
def test_the_networks_bonus_is_the_best_cell_s_gain_where_visits_are_few(pay):
    often, seldom = np.eye(2)
    steps = [(often, 0, pay, 0.0, often)] * 100 + [(seldom, 0, -1.0, 0.0, seldom)] * 4
    partition, values = filled(steps, 2, 1)
    values.move(10.0, 10.0, 1)
    if pay < 0:
        assert values.optimism() is None
        return
    # In units of 2, the best cell is worth 1 / 2 and the usual step 48 / 104. Row 0 is often's, and row 100 seldom's.
    partition.data.fields["next_cell"][100] = 1
    bonus = values.optimism()(
        torch.tensor([[0.0], [0.48], [0.6]]).expand(3, 2), 2.0, np.array([0, 100]), np.array([1, 3])
    )
    np.testing.assert_allclose(bonus, np.outer([0.5 - 48 / 104, 0.02, 0], [0.02 / 1.02, 0.3 / 1.3]), rtol=1e-4)


@pytest.mark.parametrize("pay", [1e-3, 1.0, 1e3])
def test_the_networks_get_no_bonus_where_the_usual_step_is_the_best(pay):
    often, seldom = np.eye(2)
    steps = [(often, 0, pay, 1.0, often)] * 2000 + [(often, 0, pay, 1.0, seldom), (seldom, 0, pay, 0.0, seldom)]
    _, values = filled(steps, 2, 1)
    values.move(10 * pay, 10 * pay, 200)
    optimism = values.optimism()
    assert optimism is None or optimism(torch.zeros(1, 1), 1.0, np.array([0]), np.array([1e9])) < 0.1 * pay
    assert values.at(slice(None), 0).mean() > 5 * pay


def test_each_row_knows_its_next_cell_through_redraws():
    partition, _ = filled(walk(np.random.default_rng(0), 500)[1], 2, 1, capacity=1024)
    counts, next_cells = partition.counts.first(partition.size), partition.data.fields["next_cell"][:500]
    assert partition.size > 5
    assert np.bincount(counts.successors.ravel(), counts.arrivals.ravel()).tolist() == np.bincount(next_cells).tolist()


def test_one_noisy_pair_leaves_little_doubt_about_many_steady_ones():
    rng, here, arms = np.random.default_rng(0), np.ones(1), 100
    steps = [(here, arm, -abs(rng.normal()) * (arm == 0), 0.0, here) for arm in list(range(arms)) * 5]
    _, values = filled(steps, 1, arms, ensemble_size=200, cell_noise=1)
    values.move(10.0, 10.0, 1)
    sds = values.at(slice(None), 0).std(0)
    assert 0 < sds[1:].mean() < 0.1 * sds[0]


def test_rare_successors_share_a_slot_and_frequent_ones_keep_their_counts():
    counts = Counts.with_room(1, 1)
    for to in [7] * 50 + list(range(100, 100 + 3 * SUCCESSORS)):
        count_step(counts, 0, 0, 0.0, 1.0, to, 0)
    assert counts.arrivals.sum() == 50 + 3 * SUCCESSORS
    assert counts.arrivals[counts.successors == 7].tolist() == [50]


def test_without_noise_the_values_solve_the_counted_process():
    rng, states = np.random.default_rng(0), np.eye(4, dtype=np.float32)
    rewards = rng.uniform(-1, 1, (4, 2))
    rows = [(s, a, to) for s in range(4) for a in range(2) for to in [(s + a) % 4] * 6 + [(s + 1) % 4] * 2]
    steps = [(states[s], a, rewards[s, a], 1.0, states[to]) for s, a, to in rows]
    partition, values = filled(steps, 4, 2, discount=0.9, cell_noise=0)
    partition.surprises = 0
    values.move(10.0, 10.0, 300)
    expected = np.zeros((4, 2))
    for _ in range(300):
        best = expected.max(1)
        expected = rewards.copy()
        for s, a, to in rows:
            expected[s, a] += 0.9 * best[to] / 8
    np.testing.assert_allclose(values.at(slice(None), partition.cells_of(states)), [expected] * 10, atol=1e-3)


def test_an_arm_s_draws_have_the_mean_and_standard_error_of_its_rewards():
    rewards, here, size = np.random.default_rng(0).normal(1, 2, 100), np.ones(1), 2000
    _, values = filled([(here, 0, each, 0.0, here) for each in rewards], 1, 1, ensemble_size=size, cell_noise=1)
    values.move(10.0, 10.0, 1)
    draws, error = values.at(slice(None), 0)[:, 0], rewards.std(ddof=1) / 10
    assert draws.mean() == pytest.approx(rewards.mean(), abs=4 * error / size**0.5)
    assert draws.std() == pytest.approx(error, abs=4 * error / (2 * size) ** 0.5)


@pytest.mark.parametrize("network_sd", [0.5, 1, 3])
def test_the_filter_finds_the_share_that_weights_each_part_by_its_precision(network_sd):
    rng, mixing = np.random.default_rng(0), Mixing(SMCDQNConfig(ensemble_size=500), 0, torch.Generator().manual_seed(0))
    for _ in range(20):
        mixing.drift()
        mixing.population.reweight(mixing.log_likelihood(rng.normal(0, network_sd, 500), rng.normal(size=500), 1.0))
        mixing.population.resample()
    # From 10,000 errors the best share has a standard error below 0.005.
    assert np.median(mixing.shares) == pytest.approx(1 / (1 + network_sd**2), abs=4 * 0.005)


@pytest.mark.parametrize("unit", [1e-3, 1.0])
@pytest.mark.parametrize("noisy", [True, False])
def test_one_unlucky_try_is_repeated_only_where_rewards_are_noisy(noisy, unit):
    rng, here, arms = np.random.default_rng(0), np.ones(1), 100
    rewards = [(arm, noisy * rng.normal() * (arm == 0)) for arm in list(range(arms - 1)) * 5] + [(arms - 1, -0.5)]
    steps = [(here, arm, unit * reward, 0.0, here) for arm, reward in rewards]
    _, values = filled(steps, 1, arms, ensemble_size=1000)
    values.move(10.0, 10.0, 1)
    drawn = values.at(slice(None), 0)[:, -1] / unit
    assert drawn.std() == pytest.approx(min(0.5, values.noise_sd / unit), rel=0.1, abs=1e-4)  # 4 standard errors
    assert (drawn.max() > 0) == noisy
