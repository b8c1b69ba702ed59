import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from bsuite import sweep as bsuite_sweep
from bsuite.logging import csv_load

from ensembayes.experiments.cli import main
from ensembayes.experiments.rl.sweeps import claim, execution
from ensembayes.support.files import write_atomically

SMALL = "--hidden-sizes 8 --ensemble-size 4 --batch-size 8 --episodes 120"
BRIEF_MOVES = "--target-moves 2 --sweeps 2"
FLAGS = f"catch/1 deep_sea_stochastic/0 --agents smc-dqn bootdqn-prior {SMALL} {BRIEF_MOVES} --checkpoint-every 0.1"
ENDLESS = "--agent bootdqn --episodes 100000000 --checkpoint-every 1e9"
FAILING_MODULE = """
import os
import time
from pathlib import Path
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Raises(CartPoleEnv):
    def step(self, action):
        raise ValueError("no such lever")

class Dies(CartPoleEnv):
    def step(self, action):
        os._exit(7)

class Stuck(CartPoleEnv):
    def step(self, action):
        from ensembayes.experiments.rl.sweeps import cluster
        cluster.GRACE_SECONDS = 0.2
        Path("stuck").write_text(str(os.getpid()))
        try:
            while True:
                time.sleep(0.01)
        finally:
            Path("abandoned").touch()

class SlowDisk(CartPoleEnv):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 200:  # by when the kernels are compiled
            os.fsync = lambda file: time.sleep(4 if os.fstat(file).st_size > 10_000 else 0)
            Path("slow").touch()
        return super().step(action)

for each in Raises, Dies, Stuck, SlowDisk:
    gymnasium.register(f"{each.__name__}-v0", each)
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def _failing_module(tmp_path, monkeypatch):
    Path("failing.py").write_text(FAILING_MODULE)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.fixture
def undisturbed(tmp_path_factory, warm_workers, capsys):
    """The first test to ask for it does the sweep."""
    out = tmp_path_factory.getbasetemp() / "undisturbed"
    assert out.exists() or sweep(f"{FLAGS} --workers 1 --out {out}") == 0
    capsys.readouterr()
    return out


@pytest.fixture
def listed(capsys):
    def runs(flags):
        assert sweep(f"{flags} --dry-run") == 0
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[:-1]]

    return runs


@pytest.fixture
def cluster(fork, wait_for, tmp_path, _sockets_are_collected):
    """A scheduler on loopback: its address, a function that starts a worker, and its process."""
    local = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
    scheduler = fork(f"{local} --port 0 --scheduler-file scheduler.json", "distributed.cli.dask_scheduler")
    file = tmp_path / "scheduler.json"
    wait_for(lambda: file.exists() and file.read_text().endswith("}"))
    address = json.loads(file.read_text())["address"]
    flags = f"{address} {local} --nthreads 1 --no-nanny --local-directory {tmp_path}"
    return address, lambda: fork(flags, "distributed.cli.dask_worker"), scheduler


def status_of(process):
    process.join()
    return process.exitcode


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


@pytest.mark.slow
def test_a_sweep_equals_train_and_loads_in_bsuite(undisturbed, capsys):
    main(f"train catch/1 {SMALL} {BRIEF_MOVES} --out alone".split())
    name, folder = "bsuite_id_-_catch-1.csv", undisturbed / "smc-dqn/seed0"
    assert (folder / name).read_bytes() == (folder / "catch-1" / name).read_bytes() == Path("alone", name).read_bytes()
    frame, _ = csv_load.load_bsuite(str(folder))
    assert dict(frame.groupby("bsuite_id")["episode"].max()) == {"catch/1": 120, "deep_sea_stochastic/0": 120}
    capsys.readouterr()
    assert main(["score", str(folder), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["experiments"].keys() == {"catch", "deep_sea_stochastic"}


@pytest.mark.slow
def test_a_finished_sweep_is_skipped_and_other_settings_need_a_label(undisturbed, capsys, listed):
    before = logs(undisturbed)
    (undisturbed / "smc-dqn/seed0/bsuite_id_-_catch-1.csv").unlink()
    (undisturbed / "bootdqn-prior/seed0/bsuite_id_-_catch-1.csv").write_text("stale")
    assert sweep(f"{FLAGS} --out {undisturbed}") == 0
    assert "0 runs done, 4 already finished" in capsys.readouterr().out
    assert sweep(f"bandit/0 {SMALL} {BRIEF_MOVES} --discount 0.5 --out {undisturbed}") == 2
    assert "discount is 0.99 there and 0.5 here): add --label" in capsys.readouterr().err
    assert listed(f"bandit/0 --discount 0.5 --label short --out {undisturbed}")
    assert logs(undisturbed) == before


@pytest.mark.slow
@pytest.mark.usefixtures("warm_workers")
def test_custom_sizes_share_an_agents_folder_and_report():
    for size in 4, 5:
        assert sweep(f"deep_sea --env-arg size={size} --agents bootdqn --label tiny --episodes 3 --out out") == 0
    assert {path.name for path in Path("out/bootdqn_tiny/seed0").iterdir()} == {"deep_sea_size=4", "deep_sea_size=5"}
    assert main(["report", "out"]) == 0
    assert "bootdqn_tiny" in Path("out/report.html").read_text()


@pytest.mark.slow
def test_kills_and_signals_end_in_the_same_bytes(undisturbed, launch, wait_for):
    for kill, number, status in (os.killpg, signal.SIGKILL, -9), (os.kill, signal.SIGKILL, -9), (os.kill, 15, 143):
        before = checkpoints()
        process = launch(f"sweep {FLAGS} --workers 1 --out out", start_new_session=True, stderr=subprocess.PIPE)
        wait_for(lambda before=before: checkpoints() != before)
        parent = psutil.Process(process.pid)
        assert not any(each.net_connections("inet") for each in (parent, *parent.children()))  # no port is open
        kill(process.pid, number)
        assert "Traceback" not in process.communicate()[1]  # this also waits for the worker, which shares the pipe
        assert process.returncode == status
    assert sweep(f"{FLAGS} --workers 2 --out out") == 0
    assert logs("out") == logs(undisturbed)
    assert any(resumed_steps("out"))
    assert not list(Path("out").rglob("*.partial"))
    assert sorted(path.name for path in Path("out").iterdir()) == ["bootdqn-prior", "smc-dqn"]


@pytest.mark.slow
@pytest.mark.usefixtures("_failing_module", "warm_workers")
def test_a_signal_ends_a_stuck_worker_but_not_one_that_is_saving(monkeypatch, wait_for, capsys):
    def signal_once_both_run():
        wait_for(lambda: Path("slow").exists() and Path("stuck").exists() and Path("stuck").read_text())
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr("ensembayes.experiments.rl.sweeps.local._SECONDS_TO_STOP", 3)
    threading.Thread(target=signal_once_both_run, daemon=True).start()
    assert sweep(f"failing:Stuck-v0 failing:SlowDisk-v0 {ENDLESS} --workers 2 --out out") == 143
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "did not stop in time" in line]
    assert "Stuck-v0" in line
    assert [path.parent.name for path in checkpoints()] == ["failing-SlowDisk-v0"]
    assert not psutil.pid_exists(int(Path("stuck").read_text()))


@pytest.mark.slow
@pytest.mark.usefixtures("warm_workers")
def test_sweeps_share_a_folder_but_not_a_run(monkeypatch, capsys):
    def after_the_others(*arguments):
        """No run has started, so none is locked."""
        monkeypatch.setattr(execution, "run_locally", run_locally)
        for rival in "--shard 0/2", "--seeds 3":
            assert sweep(f"{flags} {rival}") == 2
            (line,) = capsys.readouterr().err.splitlines()
            assert "out is in use by another sweep" in line
        for neighbour in "--shard 1/2", "--seeds 1 --first-seed 2", "--seeds 1 --label other":
            assert sweep(f"{flags} {neighbour}") == 0
        run_locally(*arguments)

    flags, run_locally = "bandit/0 --agents bootdqn --seeds 2 --episodes 2 --out out", execution.run_locally
    monkeypatch.setattr(execution, "run_locally", after_the_others)
    monkeypatch.setattr(claim, "_TRIES", 2)
    assert sweep(f"{flags} --shard 0/2") == 0
    assert len(resumed_steps("out")) == 4


def test_of_sweeps_that_claim_a_run_at_the_same_moment_one_goes_on(tmp_path, monkeypatch):
    def write_together(path, content):
        write_atomically(path, content)
        if path not in written:
            written.add(path)
            together.wait(60)

    def contend(_):
        try:
            with claim.claimed([SimpleNamespace(folder=SimpleNamespace(path=tmp_path / "run"))], tmp_path):
                return refused.wait(5)
        except FileExistsError:
            refused.set()
            return None

    together, refused, written = threading.Barrier(2), threading.Event(), set()
    monkeypatch.setattr(claim, "write_atomically", write_together)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(contend, range(2))).count(None) == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.usefixtures("_failing_module", "warm_workers")
def test_failures_are_reported_and_the_others_go_on(capsys):
    targets = "failing:Raises-v0 failing:Dies-v0 mnist/0 bandit/0 --data-dir none"
    assert sweep(f"{targets} --agents bootdqn smc-dqn --likelihood-sd 1 --episodes 2 --workers 2 --out out") == 1
    output, errors = capsys.readouterr()
    assert "2 runs done, 0 already finished, 6 failed" in output
    assert len(output.splitlines()) == 1 + 6 + 1
    assert "bootdqn on failing:Raises-v0, seed 0: ValueError: no such lever" in output
    assert "bootdqn on failing:Dies-v0, seed 0: its worker died with exit status 7" in output
    # Both agents meet the same bug, and the missing data are a refusal.
    assert errors.count("Traceback") == errors.count('raise ValueError("no such lever")') == 1
    assert json.loads(Path("out/smc-dqn/seed0/bandit-0/config.json").read_text())["agent_config"]["likelihood_sd"] == 1


def with_a_checkpoint(workers):
    """A worker whose run has a checkpoint to resume from."""
    for worker in workers:
        for file in psutil.Process(worker.pid).open_files():
            if "tfevents" in file.path and Path(file.path).with_name("checkpoint.safetensors").exists():
                return worker
    return None


@pytest.mark.slow
def test_a_cluster_survives_a_worker_killed_mid_run(undisturbed, cluster, fork, wait_for):
    address, start_worker, _ = cluster
    workers = [start_worker(), start_worker()]
    process = fork(f"sweep {FLAGS} --scheduler {address} --out out")
    wait_for(lambda: with_a_checkpoint(workers)).kill()
    assert status_of(process) == 0
    assert logs("out") == logs(undisturbed)
    assert any(resumed_steps("out"))


@pytest.mark.slow
def test_a_cluster_says_when_its_workers_have_gone_and_stops_its_runs_when_interrupted(
    cluster, fork, wait_for, has_learned
):
    address, start_worker, _ = cluster
    worker, process = start_worker(), fork(f"sweep bandit/0 {ENDLESS} --scheduler {address} --out out")
    wait_for(lambda: logs("out"))
    worker.kill()
    wait_for(lambda: "workers have gone" in process.errors())
    for log in logs("out"):
        Path("out", log).unlink()
    start_worker()
    wait_for(lambda: has_learned("out") and "the sweep goes on" in process.errors())
    process.terminate()
    assert status_of(process) == 143
    assert len(wait_for(checkpoints)) == 1
    assert process.errors().count("use adapt") == 1


@pytest.mark.slow
@pytest.mark.usefixtures("_failing_module")
def test_a_cluster_abandons_a_stuck_run_and_frees_its_worker(cluster, fork, wait_for):
    address, start_worker, _ = cluster
    start_worker()
    process = fork(f"sweep failing:Stuck-v0 {ENDLESS} --scheduler {address} --out out")
    wait_for(Path("stuck").exists)
    process.terminate()
    assert status_of(process) == 143
    wait_for(Path("abandoned").exists)
    assert sweep(f"bandit/0 --agent bootdqn --episodes 2 --scheduler {address} --out out") == 0


@pytest.mark.slow
def test_a_lost_scheduler_gets_one_line(cluster, fork, wait_for):
    address, start_worker, scheduler = cluster
    start_worker()
    process = fork(f"sweep bandit/0 {ENDLESS} --scheduler {address} --out out")
    wait_for(lambda: logs("out"))
    scheduler.kill()
    assert status_of(process) == 2
    (line,) = [line for line in process.errors().splitlines() if not line.startswith("runs done")]
    assert "lost the scheduler" in line


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs Linux")
def test_a_folder_that_workers_cannot_see_is_refused(cluster, capsys, monkeypatch):
    # On one machine, only a path that each process resolves for itself can differ between them.
    cluster[1]()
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
