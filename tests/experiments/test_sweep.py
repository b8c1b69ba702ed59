import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from bsuite import sweep as bsuite_sweep
from bsuite.logging import csv_load

from ensembayes.experiments.cli import main

FLAGS = "catch/1 deep_sea_stochastic/0 --agents smc-dqn bootdqn-prior --episodes 120 --checkpoint-every 0.1"
FAILING_MODULE = """
import os
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Raises(CartPoleEnv):
    def step(self, action):
        raise KeyError("no such lever")

class Dies(CartPoleEnv):
    def step(self, action):
        os._exit(7)

gymnasium.register("Raises-v0", Raises)
gymnasium.register("Dies-v0", Dies)
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    assert sweep(f"{FLAGS} --workers 2 --out {out}") == 0
    return out


@pytest.fixture
def listed(capsys):
    def runs(flags):
        assert sweep(f"{flags} --dry-run") == 0
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[:-1]]

    return runs


@pytest.fixture
def cluster(launch, wait_for, tmp_path):
    """A scheduler and two workers on loopback."""
    local = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
    launch(f"{local} --port 0 --scheduler-file scheduler.json", "distributed.cli.dask_scheduler")
    file = tmp_path / "scheduler.json"
    wait_for(lambda: file.exists() and file.read_text().endswith("}"))
    address = json.loads(file.read_text())["address"]
    flags = f"{address} {local} --nthreads 1 --no-nanny --local-directory {tmp_path}"
    return address, [launch(flags, "distributed.cli.dask_worker") for _ in range(2)]


def sweep(flags):
    return main(["sweep", *flags.split()])


def logs(out):
    return {path.relative_to(out): path.read_bytes() for path in Path(out).rglob("*.csv")}


def resumed_steps(out):
    return [json.loads(path.read_text())["resumed_from_step"] for path in Path(out).rglob("summary.json")]


def checkpoints():
    return {path: path.stat().st_mtime_ns for path in Path("out").glob("*/*/*/checkpoint.safetensors")}


def test_targets_expand_and_a_dry_run_writes_nothing(listed):
    assert len(listed("all")) == 468
    assert len(listed("exploration deep_sea/3")) == len(bsuite_sweep.TAGS["exploration"])
    assert len(listed("catch CartPole-v1 --agents bootdqn smc-dqn --seeds 3")) == 21 * 2 * 3
    assert listed("deep_sea --env-arg size=80 --first-seed 7 --label big") == [
        "new smc-dqn_big on deep_sea, seed 7, 10000 episodes"
    ]
    assert not list(Path().iterdir())


def test_the_longest_runs_come_first(listed):
    order = [line.split()[3].rstrip(",") for line in listed("bandit/0 deep_sea/0 cartpole/0 deep_sea/20")]
    assert order == ["cartpole/0", "deep_sea/20", "deep_sea/0", "bandit/0"]


@pytest.mark.parametrize("first", [0, 1])
def test_shards_cover_every_run_once(listed, first):
    shards = [listed(f"bandit --seeds 2 --shard {index}/3") for index in range(first, first + 3)]
    assert sorted(run for shard in shards for run in shard) == sorted(listed("bandit --seeds 2"))
    assert sorted(map(len, shards)) == [13, 13, 14]


def test_a_sweep_equals_train_and_loads_in_bsuite(undisturbed, capsys):
    main(["train", "catch/1", "--episodes", "120", "--out", "alone"])
    name, folder = "bsuite_id_-_catch-1.csv", undisturbed / "smc-dqn/seed0"
    assert (folder / name).read_bytes() == (folder / "catch-1" / name).read_bytes() == Path("alone", name).read_bytes()
    frame, _ = csv_load.load_bsuite(str(folder))
    assert dict(frame.groupby("bsuite_id")["episode"].max()) == {"catch/1": 120, "deep_sea_stochastic/0": 120}
    capsys.readouterr()
    assert main(["score", str(folder), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["experiments"].keys() == {"catch", "deep_sea_stochastic"}


def test_a_finished_sweep_is_skipped_and_other_settings_need_a_label(undisturbed, capsys, listed):
    before = logs(undisturbed)
    (undisturbed / "smc-dqn/seed0/bsuite_id_-_catch-1.csv").unlink()
    (undisturbed / "bootdqn-prior/seed0/bsuite_id_-_catch-1.csv").write_text("stale")
    assert sweep(f"{FLAGS} --out {undisturbed}") == 0
    assert "0 runs done, 4 already finished" in capsys.readouterr().out
    assert sweep(f"bandit/0 --discount 0.5 --out {undisturbed}") == 2
    assert "discount is 0.99 there and 0.5 here): add --label" in capsys.readouterr().err
    assert listed(f"bandit/0 --discount 0.5 --label short --out {undisturbed}")
    assert logs(undisturbed) == before


def test_custom_sizes_share_an_agents_folder_and_report():
    for size in 4, 5:
        assert sweep(f"deep_sea --env-arg size={size} --agents bootdqn --label tiny --episodes 3 --out out") == 0
    assert {path.name for path in Path("out/bootdqn_tiny/seed0").iterdir()} == {"deep_sea_size=4", "deep_sea_size=5"}
    assert main(["report", "out"]) == 0
    assert "bootdqn_tiny" in Path("out/report.html").read_text()


def test_kills_and_signals_end_in_the_same_bytes(undisturbed, launch, wait_for):
    flags = f"{FLAGS} --workers 2 --out out"
    for kill, number, status in (os.killpg, signal.SIGKILL, -9), (os.kill, signal.SIGKILL, -9), (os.kill, 15, 143):
        before = checkpoints()
        process = launch(f"sweep {flags}", start_new_session=True, stderr=subprocess.PIPE)
        wait_for(lambda before=before: checkpoints() != before)
        kill(process.pid, number)
        assert "Traceback" not in process.communicate()[1]  # this also waits for the workers, which share the pipe
        assert process.returncode == status
    assert sweep(flags) == 0
    assert logs("out") == logs(undisturbed)
    assert any(resumed_steps("out"))
    assert not list(Path("out").rglob("*.partial"))


def test_failures_are_reported_and_the_others_go_on(launch):
    Path("failing.py").write_text(FAILING_MODULE)
    targets = "failing:Raises-v0 failing:Dies-v0 mnist/0 bandit/0 --data-dir none"
    flags = "--agents bootdqn smc-dqn --likelihood-sd 1 --episodes 2 --workers 2 --out out"
    process = launch(f"sweep {targets} {flags}", stdout=subprocess.PIPE)
    output = process.communicate()[0]
    assert process.returncode == 1
    assert "2 runs done, 0 already finished, 6 failed" in output
    assert "bootdqn on failing:Raises-v0, seed 0: KeyError: 'no such lever'" in output
    assert "bootdqn on failing:Dies-v0, seed 0: its worker died with exit status 7" in output
    assert json.loads(Path("out/smc-dqn/seed0/bandit-0/config.json").read_text())["agent_config"]["likelihood_sd"] == 1


def test_a_cluster_survives_a_worker_killed_mid_run(undisturbed, cluster, launch, wait_for):
    def busy_worker():
        """One whose run has a checkpoint to resume from."""
        for worker in workers:
            for file in psutil.Process(worker.pid).open_files():
                if "tfevents" in file.path and Path(file.path).with_name("checkpoint.safetensors").exists():
                    return worker
        return None

    address, workers = cluster
    process = launch(f"sweep {FLAGS} --scheduler {address} --out out")
    wait_for(busy_worker).kill()
    assert process.wait() == 0
    assert logs("out") == logs(undisturbed)
    assert any(resumed_steps("out"))


def test_a_cluster_stops_its_runs_when_the_sweep_is_interrupted(cluster, launch, wait_for):
    endless = "bandit/0 --agent bootdqn --episodes 100000000 --checkpoint-every 1e9"
    process = launch(f"sweep {endless} --scheduler {cluster[0]} --out out")
    wait_for(lambda: logs("out"))
    process.terminate()
    assert process.wait() == 143
    assert len(wait_for(checkpoints)) == 1


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs Linux")
def test_a_folder_that_workers_cannot_see_is_refused(cluster, capsys, monkeypatch):
    # On one machine, only a path that each process resolves for itself can differ between them.
    Path("private").mkdir()
    monkeypatch.chdir("private")
    assert sweep(f"bandit/0 --scheduler {cluster[0]} --out /proc/self/cwd/out") == 2
    assert "file system that all share" in capsys.readouterr().err
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("explorasion", "did you mean exploration"),
        ("catch/20", "did you mean catch/19"),
        ("catch deep_sea --env-arg rows=3", "deep_sea has no argument 'rows'"),
        ("catch --prior-scale 3", "not a setting of smc-dqn"),
        ("catch --shard 3/2", "write I/N"),
        ("catch --label ../up", "no slash"),
        ("catch --seeds 0", "at least 1"),
        ("all --seeds 1000", "past the limit"),
        ("catch --device cuda:99", "use device cpu"),
        ("Pendulum-v1", "continuous"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(capsys, flags, message):
    assert sweep(flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(Path().iterdir())
