import numpy as np
import pytest
import torch

from ensembayes.agents import SMCDQNConfig
from ensembayes.agents.cells.counts import SUCCESSORS, Counts, count_step
from ensembayes.agents.cells.partition import Partition
from ensembayes.agents.cells.values import CellValues
from ensembayes.agents.replay import GrowingReplay, Transition, read_observation


@pytest.fixture
def _nothing_is_hidden(monkeypatch):
    monkeypatch.setattr("ensembayes.agents.cells.values.HIDDEN", 1e-9)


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
            partition.redraw()
        if partition.is_outgrown:
            break
    return partition, values


def draws(values, cell):
    return np.array([values.drawn(particle, cell) for particle in range(len(values._values))])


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
    assert partition.is_outgrown or partition.counts.visits.sum() == partition.counts.rewards.sum() == 300


@pytest.mark.parametrize("noise", [0, 0.01])
def test_states_that_come_back_are_kept_apart_however_much_a_step_changes(noise):
    """Six views differ in half of 40 pixels. One more pixel shows a key, which is seldom taken or put down."""
    rng = np.random.default_rng(0)
    views, has_key = rng.integers(2, size=(6, 40))[np.arange(601) % 6], np.arange(601) // 50 % 2
    states = (np.c_[views, has_key] + rng.normal(0, noise, (601, 41))).astype(np.float32)
    partition, _ = filled([(states[t], 0, 0.0, 1.0, states[t + 1]) for t in range(600)], 41, 1)
    assert len(set(partition.cells_of(states))) == 12


@pytest.mark.parametrize("come_back", [True, False])
def test_states_are_recognised_though_the_sample_is_far_smaller_than_their_number(come_back, monkeypatch):
    monkeypatch.setattr("ensembayes.agents.replay.growing._SAMPLE_ROWS", 40)
    rng = np.random.default_rng(0)
    states = np.eye(150, dtype=np.float32)[np.arange(1201) % 150] if come_back else walk(rng, 1200)[0]
    partition, _ = filled([(states[t], 0, 0.0, 1.0, states[t + 1]) for t in range(1200)], states.shape[1], 1)
    partition.redraw()
    assert partition.are_states == come_back


@pytest.mark.parametrize(("streak", "expected"), [(5, 55 / 105), (25, 1)])
def test_only_an_unlikely_streak_refutes_the_frequencies(streak, expected):
    counts = Counts.with_room(1, 1)
    for to in [1, 2] * 50 + [1] * streak:
        count_step(counts, 0, 0, 0.0, 1.0, to, 0)
    assert counts.chances()[0, 0, :2].tolist() == pytest.approx([expected, 1 - expected])
    count_step(counts, 0, 0, 0.0, 1.0, 2, 0)
    assert counts.chances()[0, 0, 1] == pytest.approx(51 / (101 + streak))


@pytest.mark.parametrize("crumb", [1e-3, 1.0])
def test_an_untried_action_can_look_better_than_a_loop_on_the_best_reward_so_far(crumb):
    here = np.ones(1)
    _, values = filled([(here, 0, crumb, 1.0, here)] * 200, 1, 2, ensemble_size=100)
    values.move(crumb / 0.01, 1.0, from_scratch=True)
    assert np.mean(draws(values, 0).argmax(1) == 1) > 0.4
    assert values.estimates(0) == pytest.approx([crumb / 0.01] * 2, rel=1e-3)


@pytest.mark.usefixtures("_nothing_is_hidden")
def test_one_noisy_pair_leaves_little_doubt_about_many_steady_ones():
    rng, here, arms = np.random.default_rng(0), np.ones(1), 100
    steps = [(here, arm, -abs(rng.normal()) * (arm == 0), 0.0, here) for arm in list(range(arms)) * 5]
    _, values = filled(steps, 1, arms, ensemble_size=200, cell_noise=1)
    values.move(10.0, 1.0, from_scratch=True)
    sds = draws(values, 0).std(0)
    assert 0 < sds[1:].mean() < 0.1 * sds[0]


def test_rare_successors_share_a_slot_and_frequent_ones_keep_their_counts():
    counts = Counts.with_room(1, 1)
    for to in [7] * 50 + list(range(100, 100 + 3 * SUCCESSORS)):
        count_step(counts, 0, 0, 0.0, 1.0, to, 0)
    assert counts.arrivals.sum() == 50 + 3 * SUCCESSORS
    assert counts.arrivals[counts.successors == 7].tolist() == [50]


def test_the_estimates_and_draws_without_optimism_solve_the_counted_process():
    rng, states = np.random.default_rng(0), np.eye(4, dtype=np.float32)
    rewards = rng.uniform(-1, 1, (4, 2))
    rows = [(s, a, to) for s in range(4) for a in range(2) for to in [(s + a) % 4] * 6 + [(s + 1) % 4] * 2]
    steps = [(states[s], a, rewards[s, a], 1.0, states[to]) for s, a, to in rows]
    partition, values = filled(steps, 4, 2, discount=0.9)
    for _ in range(10):
        values.move(10.0, 0.0, from_scratch=False)
    expected = np.zeros((4, 2))
    for _ in range(300):
        best = expected.max(1)
        expected = rewards.copy()
        for s, a, to in rows:
            expected[s, a] += 0.9 * best[to] / 8
    np.testing.assert_allclose(values.estimates(cells := partition.cells_of(states)), expected, atol=1e-3)
    np.testing.assert_allclose([draws(values, cell)[3] for cell in cells], expected, atol=1e-3)


@pytest.mark.usefixtures("_nothing_is_hidden")
def test_an_arm_s_draws_have_the_mean_and_standard_error_of_its_rewards():
    rewards, here, size = np.random.default_rng(0).normal(1, 2, 100), np.ones(1), 2000
    _, values = filled([(here, 0, each, 0.0, here) for each in rewards], 1, 1, ensemble_size=size, cell_noise=1)
    values.move(10.0, 1.0, from_scratch=True)
    drawn, error = draws(values, 0)[:, 0], rewards.std(ddof=1) / 10
    assert drawn.mean() == pytest.approx(rewards.mean(), abs=4 * error / size**0.5)
    assert drawn.std() == pytest.approx(error, abs=4 * error / (2 * size) ** 0.5)


@pytest.mark.parametrize("unit", [1e-3, 1.0])
@pytest.mark.parametrize("noisy", [True, False])
@pytest.mark.usefixtures("_nothing_is_hidden")
def test_one_unlucky_try_is_repeated_only_where_rewards_are_noisy(noisy, unit):
    rng, here, arms = np.random.default_rng(0), np.ones(1), 100
    rewards = [(arm, noisy * rng.normal() * (arm == 0)) for arm in list(range(arms - 1)) * 5] + [(arms - 1, -0.5)]
    steps = [(here, arm, unit * reward, 0.0, here) for arm, reward in rewards]
    _, values = filled(steps, 1, arms, ensemble_size=1000)
    values.move(10.0, 1.0, from_scratch=True)
    drawn = draws(values, 0)[:, -1] / unit
    assert drawn.std() == pytest.approx(min(0.5, values.noise_sd / unit), rel=0.1, abs=1e-4)  # 4 standard errors
    assert (drawn.max() > 0) == noisy
