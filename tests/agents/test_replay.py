import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ensembayes.agents.replay import GrowingReplay, ObservationTable, Replay, Transition, read_observation

SIZE = 40


def one_hot(index, size=SIZE):
    vector = np.zeros(size)
    vector[index] = 1
    return read_observation(vector, size, 0)


def densely(inputs):
    if inputs.columns is None:
        return inputs.values
    dense = np.zeros((len(inputs.values), SIZE), np.float32)
    np.add.at(dense, (np.arange(len(dense))[:, None], inputs.columns), inputs.values)
    return dense


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 8)), min_size=1, max_size=12))
def test_a_table_returns_what_was_put_and_is_sparse_while_the_data_are(writes):
    table, expected, rng = ObservationTable(SIZE, 4), np.zeros((4, SIZE), np.float32), np.random.default_rng(0)
    for slot, count in writes:
        expected[slot] = 0
        expected[slot, rng.choice(SIZE, count, replace=False)] = rng.normal(size=count)
        table.put(slot, read_observation(expected[slot], SIZE, 0))
    inputs = table.take(np.arange(4))
    np.testing.assert_array_equal(densely(inputs), expected)
    assert (inputs.columns is None) == (max(count for _, count in writes) > SIZE / 8)


@pytest.mark.parametrize(("capacity", "oldest"), [(None, 0), (1500, 1500), (7, 2993)])
def test_replay_keeps_the_latest_transitions_whole(capacity, oldest):
    replay = Replay(SIZE, capacity)
    for step in range(3000):
        replay.add(Transition(one_hot(step % SIZE), step % 3, step, 1.0, one_hot((step + 1) % SIZE)))
    rows = np.arange(len(replay))
    steps = replay.fields["reward"][rows].astype(int)
    assert sorted(steps) == list(range(oldest, 3000))
    np.testing.assert_array_equal(replay.fields["action"][rows], steps % 3)
    np.testing.assert_array_equal(densely(replay.observations.take(rows)).argmax(1), steps % SIZE)
    np.testing.assert_array_equal(densely(replay.next_observations.take(rows)).argmax(1), (steps + 1) % SIZE)


def test_a_row_of_one_hot_observations_takes_under_50_bytes():
    data = GrowingReplay(2500)
    for step in range(4096):
        data.record(Transition(one_hot(step % 2500, 2500), 0, 0.0, 1.0, one_hot(0, 2500)))
    assert data.nbytes < 50 * 4096
