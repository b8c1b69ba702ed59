import json

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from ensembayes.experiments.cli import main
from ensembayes.experiments.rl.analysis.discovery import find_agents
from ensembayes.experiments.rl.analysis.report import events, health
from ensembayes.experiments.rl.analysis.report.events import read_scalars
from ensembayes.experiments.rl.analysis.report.health import ESS, particle_health


def write_events(folder, name, started, from_step, ess_by_step):
    path = folder / f"events.out.tfevents.{name}"
    written = [Event(file_version="brain.Event:2"), Event(step=from_step, session_log={"status": SessionLog.START})]
    for step, ess in ess_by_step.items():
        written += [
            Event(step=step, summary={"value": [{"tag": tag, "simple_value": ess}]}) for tag in ("charts/SPS", ESS)
        ]
    with path.open("wb") as file:
        for event in written:
            event.wall_time = started
            RecordWriter(file).write(event.SerializeToString())
    return path


def test_a_real_runs_events_read_as_in_tensorboard(tmp_path):
    flags = "bandit/0 --episodes 250 --hidden-sizes 4 --data-moves 1 --target-moves 1 --reweight-networks"
    assert main(["train", *flags.split(), "--out", str(tmp_path)]) == 0
    tags = health.ESS, health.ANCESTORS, health.STAGES
    board = EventAccumulator(str(tmp_path)).Reload()
    assert read_scalars(tmp_path, tags) == {tag: {at.step: at.value for at in board.Scalars(tag)} for tag in tags}
    (row,) = particle_health(find_agents([tmp_path])[0]).groups
    assert row.resamplings_per_1000_steps == 4 * json.loads((tmp_path / "summary.json").read_text())["resamplings"]
    assert 0.1 <= row.ess_share <= 1


def test_an_agent_that_does_not_temper_is_reported_without_stages(tmp_path):
    run = tmp_path / "run"
    assert main(["train", "bandit/0", "--episodes", "20", "--hidden-sizes", "4", "--out", str(run)]) == 0
    found = particle_health(find_agents([run])[0])
    assert found.traces.keys() == {ESS, health.ANCESTORS}
    assert found.groups[0].limit_hits_per_1000_steps is None
    assert found.groups[0].resamplings_per_1000_steps is not None


def test_a_restart_drops_the_steps_that_it_repeats(tmp_path):
    write_events(tmp_path, "1.host.999", 1.2, 0, {100: 1, 200: 2, 300: 3, 400: 4})
    write_events(tmp_path, "1.host.1000", 1.7, 201, {310: 5})
    assert read_scalars(tmp_path, [ESS]) == {ESS: {100: 1, 200: 2, 310: 5}}


def test_a_file_cut_anywhere_gives_its_whole_records(tmp_path):
    path = write_events(tmp_path, "1", 1, 0, {100: 1, 200: 2})
    content, counts = path.read_bytes(), []
    for length in range(len(content) + 1):
        path.write_bytes(content[:length])
        counts.append(len(read_scalars(tmp_path, [ESS])[ESS]))
    assert counts == sorted(counts)
    assert (counts[0], *counts[-2:]) == (0, 1, 2)


def test_a_corrupt_or_huge_file_is_named(tmp_path, monkeypatch):
    path = write_events(tmp_path, "1", 1, 0, {100: 1, 200: 2})
    path.write_bytes(path.read_bytes()[:-25] + b"\xff" * 25)
    with pytest.warns(UserWarning, match="tfevents.1 is corrupt"):
        assert read_scalars(tmp_path, [ESS]) == {ESS: {100: 1}}
    monkeypatch.setattr(events, "MAX_BYTES", 10)
    with pytest.warns(UserWarning, match="tfevents.1 is larger"):
        assert read_scalars(tmp_path, [ESS]) == {ESS: {}}


def test_traces_are_sampled_across_experiments_and_counts_are_not(tmp_path, write_log, write_config, monkeypatch):
    for resamplings, name in enumerate(["bandit/0", "bandit/1", "bandit/2", "catch/0"]):
        folder = tmp_path / name.replace("/", "-")
        write_config(folder, name)
        write_log(folder, name, [1], total_regret=[0])
        write_events(folder, "1", 1, 0, {step: 8 if step <= 400 else 3 for step in range(10, 1001, 10)})
        if name != "catch/0":
            counts = {"steps": 1000, "resamplings": resamplings, "particles_replaced": 4, "stage_limit_hits": 5}
            (folder / "summary.json").write_text(json.dumps(counts))
    monkeypatch.setattr(health, "MAX_TRACED_RUNS", 2)
    found = particle_health(find_agents([tmp_path])[0])
    assert found.traced_runs == 2
    np.testing.assert_allclose(found.traces[ESS], [[0.8] * 10 + [0.3] * 15] * 2)
    assert found.groups == [
        health.GroupHealth("bandit", 3, pytest.approx(0.5), None, 1, 4, 5),
        health.GroupHealth("catch", 1, pytest.approx(0.5), None, None, None, None),
    ]

    (tmp_path / "bandit-1" / "summary.json").write_text("[]")
    with pytest.warns(UserWarning, match=r"bandit-1.summary\.json must be"):
        assert particle_health(find_agents([tmp_path])[0]).groups[0].replaced_per_resampling == 4
