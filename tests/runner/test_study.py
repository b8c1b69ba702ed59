import errno
import fcntl
import json
import os
import shutil
import signal
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import pytest

from ensembayes.experiments.cli import build_parser, main
from ensembayes.experiments.runner import interrupts
from ensembayes.experiments.runner.pace import Pace
from ensembayes.experiments.runner.settings import StudySettings
from ensembayes.experiments.runner.study import Study, complete
from ensembayes.support import DataWarning, FolderError, InputError, ResumeWarning
from ensembayes.support.settings import NON_NEGATIVE, setting, whole

FIXTURES = Path(__file__).parents[1] / "fixtures"


@dataclass(frozen=True, kw_only=True)
class CountingSettings(StudySettings):
    sizes: tuple[int, ...] = setting((1, 2), whole(1, 9).several(1), "what to add")
    factor: float | str = setting(1.0, NON_NEGATIVE.or_word("1/N"), "on the sum")


class Counting(Study):
    command, outputs, runs = "count", ("a.txt", "b.txt"), 0

    def __init__(self, **settings):
        self.identity = CountingSettings.of(settings).stored()

    def run(self, folder):
        self.runs += 1
        for name in self.outputs:
            (folder / name).write_text(str(self.runs))
        return {"run": self.runs}

    def describe(self, summary):
        return str(summary)


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_study_runs_once_and_refuses_other_settings(tmp_path):
    study = Counting(sizes=3)
    assert complete(study, tmp_path) == complete(study, tmp_path) == {"run": 1}
    assert json.loads((tmp_path / "config.json").read_text())["settings"] == {"sizes": [3], "factor": 1.0}
    with pytest.raises(FolderError, match=r"sizes is \[3\] there and \[1, 2\] here"):
        complete(Counting(), tmp_path)


def test_only_a_missing_output_is_written_again(tmp_path):
    study = Counting()
    complete(study, tmp_path)
    before = files(tmp_path)
    (tmp_path / "b.txt").unlink()
    assert complete(study, tmp_path) == {"run": 1}
    assert files(tmp_path) == before | {Path("b.txt"): b"2"}


def test_an_output_is_not_made_again_from_another_run_when_the_state_is_lost(tmp_path):
    study = Counting()
    study.state = ["a.txt"]
    complete(study, tmp_path)
    for name in study.outputs:
        (tmp_path / name).unlink()
    with pytest.warns(DataWarning, match="lacks a.txt, b.txt: without a.txt, only a new run"):
        assert (complete(study, tmp_path), study.runs) == ({"run": 1}, 1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sizes": []}, "--sizes needs at least one"),
        ({"sizes": [1, 2.5]}, "--sizes must be a whole number from 1 to 9, not 2.5"),
        ({"factor": float("nan")}, "--factor must be 1/N or a number"),
        ({"factor": None}, "--factor must be"),
        ({"size": 1}, "'size' is not a setting"),
    ],
)
def test_a_bad_setting_is_named_by_its_flag(given, message):
    with pytest.raises(InputError, match=message):
        CountingSettings.of(given)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "lost"),
    [
        ("classify images.npz --epochs 2 --hidden-sizes 16 --method bndl", "curves.csv features.csv"),
        ("classify images.npz --epochs 2 --hidden-sizes 4", "predictions.csv confusion.csv"),
        ("invert seismic --sites 4 --frequencies 5", "posterior.csv survey.csv"),
    ],
)
def test_a_finished_command_writes_its_deleted_tables_again(tmp_path, monkeypatch, command, lost):
    monkeypatch.setattr("ensembayes.experiments.runner.plots.to_png", lambda _: b"")
    monkeypatch.chdir(tmp_path)
    shutil.copy(FIXTURES / "classify_v1" / "images.npz", tmp_path)
    assert main([*command.split(), "--out", "run"]) == 0
    before = files(tmp_path / "run")
    for name in lost.split():
        (tmp_path / "run" / name).unlink()
    assert main([*command.split(), "--out", "run"]) == 0
    assert files(tmp_path / "run") == before


@pytest.mark.filterwarnings("ignore::UserWarning")  # filelock's own
def test_a_marker_that_outlived_its_process_is_named_and_deleting_it_cures(tmp_path, monkeypatch):
    def no_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("ensembayes.experiments.runner.folder._SECONDS_FOR_A_DYING_PROCESS", 0.05)
    monkeypatch.setattr(fcntl, "flock", no_flock)
    marker = tmp_path / ".lock"
    marker.write_text("1\nanother-node\n")
    with pytest.raises(FolderError, match=f"lacks flock.*delete {marker}"):
        complete(Counting(), tmp_path)
    marker.unlink()
    assert complete(Counting(), tmp_path) == {"run": 1}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_step_that_outlasts_the_grace_is_abandoned_unsaved(monkeypatch, number):
    def endless_step():
        os.kill(os.getpid(), number)
        threading.Event().wait(60)

    monkeypatch.setattr(interrupts, "GRACE_SECONDS", 0.05)
    heard, saves = [], []
    previous = signal.signal(number, lambda number, _: heard.append(number))
    with pytest.warns(ResumeWarning, match="last checkpoint"), pytest.raises(KeyboardInterrupt):
        Pace(lambda: None, lambda: saves.append(1), 60).complete(endless_step, lambda: False)
    signal.signal(number, previous)
    assert (heard, saves) == ([number], [])


def test_a_slow_save_is_not_cut_short(monkeypatch):
    monkeypatch.setattr(interrupts, "GRACE_SECONDS", 0.3)
    saves = []
    pace = Pace(lambda: None, lambda: saves.append(time.sleep(0.5)), 60)
    with pytest.raises(KeyboardInterrupt):
        pace.complete(lambda: signal.raise_signal(signal.SIGINT), lambda: False)
    assert len(saves) == 1


@pytest.mark.parametrize(
    ("fault", "error"), [(lambda: int("x"), ValueError), (lambda: Path("/no/such/asset").read_text(), OSError)]
)
def test_an_error_in_the_users_environment_keeps_its_traceback(tmp_path, monkeypatch, fault, error):
    class Faulty(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

        def reset(self, **_):
            return 0, {}

        def step(self, action):
            fault()

    monkeypatch.setitem(gymnasium.registry, "Faulty-v0", gymnasium.envs.registration.EnvSpec("Faulty-v0", Faulty))
    with pytest.raises(error):
        main(["train", "Faulty-v0", "--agent", "bootdqn", "--out", str(tmp_path)])


def test_the_systems_refusal_of_our_file_is_one_line(tmp_path, capsys):
    assert main(["invert", "synthetic", "--config", str(tmp_path)]) == 2
    assert capsys.readouterr().err == f"error: [Errno 21] Is a directory: '{tmp_path}'\n"


@pytest.mark.parametrize(
    ("command", "first", "later"),
    [
        ("train", "--ensemble-size", "--negative-slope"),
        ("classify", "--seed", "--width"),
        ("regress", "--target", "--prior-sd"),
    ],
)
def test_help_shows_the_main_settings_first(capsys, command, first, later):
    with pytest.raises(SystemExit):
        build_parser().parse_args([command, "--help"])
    options = capsys.readouterr().out.partition("\noptions:\n")[2]
    assert f"  {first} " in options.partition("\n\n")[0]
    assert f"  {later} " in options.partition("\n\n")[2]
