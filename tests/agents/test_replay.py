import copy
import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ensembayes.agents.replay import GrowingReplay, ObservationTable, Replay, Transition, frames, read_observation
from ensembayes.support.tensor_file import FileFormat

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


KINDS = {
    "blank": lambda rng, size: np.zeros(size),
    "one": lambda rng, size: np.eye(size)[rng.integers(size)],
    "few": lambda rng, size: rng.normal(size=size) * (rng.permutation(size) < size // 10),
    "bytes": lambda rng, size: rng.integers(256, size=size, dtype=np.uint8),
    "signed": lambda rng, size: rng.integers(-128, 128, size, dtype=np.int8),
    "depths": lambda rng, size: rng.integers(2**16, size=size, dtype=np.uint16),
    "halves": lambda rng, size: rng.normal(size=size).astype(np.float16),
    "floats": lambda rng, size: (rng.normal(size=size) * 1e30).astype(np.float32),
    "bytes beside floats": lambda rng, size: np.r_[rng.normal(size=3), rng.integers(256, size=size - 3)],
}


def assert_holds(replay, steps):
    rows = np.arange(len(replay))[::-1].copy()
    for side, table in enumerate((replay.observations, replay.next_observations)):
        expected = np.array([steps[int(step)][side] for step in replay.fields["reward"][rows]], np.float32)
        inputs = table.take(rows[None]).take(0)
        np.testing.assert_array_equal(densely(inputs), expected)
        np.testing.assert_array_equal(table.unscaled(rows), expected, strict=True)
        np.testing.assert_array_equal([table.unscaled(row) for row in rows], expected)
        assert (inputs.values.shape[1], inputs.columns is not None) == (table.width, table.is_sparse)
        assert table.is_sparse == (max(np.count_nonzero(step[side]) for step in steps) <= SIZE / 8)


@settings(deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from([*KINDS, "same", "same"]), st.sampled_from([*KINDS, "same"])), min_size=1),
    st.sampled_from([None, 1, 3, 8]),
    st.sampled_from([1, 100, 700, 10**6]),
)
def test_a_replay_and_its_saved_state_return_exactly_what_was_put(kinds, capacity, block_bytes):
    replay, rng, steps, shown = Replay(SIZE, capacity), np.random.default_rng(0), [], np.zeros(SIZE)
    with patch.object(frames, "BLOCK_BYTES", block_bytes):
        for step, pair in enumerate(3 * kinds):
            steps.append([shown := shown if kind == "same" else KINDS[kind](rng, SIZE) for kind in pair])
            start, end = (read_observation(each, SIZE, step) for each in steps[-1])
            replay.add(Transition(start, 0, step, 1.0, end))
            if step + 1 in (len(kinds), 2 * len(kinds)):
                state, rows = copy.deepcopy(replay.capture_state()), np.arange(len(replay))
                if step >= len(kinds):
                    state |= frames.state_of_tables(replay.observations.take(rows), replay.next_observations.take(rows))
                (replay := Replay(SIZE, capacity)).restore_state(state)
                assert_holds(replay, steps)
        assert_holds(replay, steps)


@pytest.mark.parametrize(
    ("kind", "itemsize"),
    [("bytes", 1), ("signed", 1), ("depths", 2), ("halves", 2), ("floats", 4), ("bytes beside floats", 1), ("few", 1)],
)
@pytest.mark.parametrize("capacity", [None, 600])
def test_images_take_little_more_than_their_own_size_while_stored_saved_and_read(kind, itemsize, capacity, tmp_path):
    size, rng, file, path = 4000, np.random.default_rng(0), FileFormat("replay", "version", 1), tmp_path / "replay"
    Replay(size).add(Transition(end := read_observation(KINDS[kind](rng, size), size, 0), 0, 0.0, 1.0, end))  # compiles
    with patch.object(frames, "BLOCK_BYTES", 2**17):
        tracemalloc.start()
        replay = Replay(size, capacity)
        for _ in range(1100):  # just past a doubling of the rows
            start, end = end, read_observation(KINDS[kind](rng, size), size, 0)
            replay.add(Transition(start, 0, 0.0, 1.0, end))
        file.write(path, replay.capture_state())
        del replay
        state = file.read(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    raw = (capacity or 1100) * size * itemsize
    assert path.stat().st_size < 1.1 * raw
    assert peak < 1.3 * raw
    (replay := Replay(size, capacity)).restore_state(state)
    np.testing.assert_array_equal(replay.next_observations.unscaled(1099 % len(replay)), end.dense(size))
