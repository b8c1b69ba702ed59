"""Every benchmark runs, at a tiny size. The figures mean nothing there, so only their form is checked."""

import itertools
import json
import multiprocessing
import os
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ensembayes.experiments.cli import main

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
SHARED_MODULES = {"device_runs.py", "exploration_tasks.py", "gpu_rows.py", "jax_agents.py", "langevin_steps.py"}
SHARED_MODULES |= {"exploration_worlds.py", "posteriordb_models.py", "timing.py"}
PATTERNS = {"#": r"-?\d[\d,.]*(e-\d+)?", "~": r"[\d.]+ \([\d.]+ to [\d.]+\)"}

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("warm_workers")]


@pytest.fixture
def benchmark(tmp_path, monkeypatch, capfd):
    """Runs a script as `python` would, but in this process, and returns the lines that it printed."""

    def run(command):
        name, *flags = shlex.split(command)
        monkeypatch.setattr(sys, "argv", [name, *flags])
        runpy.run_path(str(BENCHMARKS / name), run_name="__main__")
        return capfd.readouterr().out.splitlines()

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_: None, raising=False)
    for name, value in {"OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}.items():
        monkeypatch.setenv(name, value)  # so that the scripts' own settings are undone
    return run


@pytest.fixture
def _python_is_this_process(monkeypatch):
    """A new interpreter would spend seconds on its imports."""

    def run(command, **_):
        if command[1] == "-c":
            exec(command[2].replace("os._exit(0)", ""), {})
            return subprocess.CompletedProcess(command, 0)
        assert command[:3] == [sys.executable, "-m", "ensembayes.experiments"]
        return subprocess.CompletedProcess(command, main(command[3:]))

    monkeypatch.setattr(subprocess, "run", run)


def assert_printed(lines, *forms):
    """In a form, # stands for a finite number and ~ for a median with its range."""
    for form in forms:
        pattern = "".join(PATTERNS.get(character, re.escape(character)) for character in form)
        assert any(re.fullmatch(pattern, line) for line in lines), (form, lines)


def test_every_script_has_a_test_here():
    tested = set(re.findall(r'(?:benchmark\(\s*f?|BENCHMARKS / )"(\w+\.\w+)', Path(__file__).read_text("utf-8")))
    assert {path.name for path in BENCHMARKS.iterdir() if path.is_file()} == tested | SHARED_MODULES
    assert not [name for name in SHARED_MODULES if "__main__" in (BENCHMARKS / name).read_text("utf-8")]


def test_every_command_of_the_bsuite_study_plans_its_runs(tmp_path, capsys):
    def study(*arguments):
        command, path = ["bash", BENCHMARKS / "bsuite_study.sh", *arguments], f"{tmp_path}:{os.environ['PATH']}"
        return subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)

    for program in "ensembayes", "python":
        (tmp_path / program).write_text('#!/bin/sh\necho "$@"\n')
        (tmp_path / program).chmod(0o755)
    parts = re.findall(r"^([\w-]+)\)$", (BENCHMARKS / "bsuite_study.sh").read_text(), re.MULTILINE)
    assert re.split(", | or ", study().stderr.removeprefix("name a part: ").strip()) == parts
    for part in parts:
        *sweeps, collection = study(part, "--dry-run").stdout.splitlines()
        assert collection == f"benchmarks/collect_results.py runs/{part} results/{part}"
        assert {main([*sweep.split(), "--out", str(tmp_path / "out")]) for sweep in sweeps} == {0}
        assert capsys.readouterr().out.count("0 of them finished") == len(sweeps)


def test_collect_results(benchmark):
    run = "deep_sea/0 --agent bootdqn --episodes 2 --seed {0} --out sweep{0}/bootdqn/seed{0}/deep_sea-0"
    for seed in 1, 2:
        assert main(["train", *run.format(seed).split()]) == 0
        lines = benchmark(f"collect_results.py sweep{seed} kept")
    assert_printed(lines, "| deep_sea-0 | bootdqn | unsolved, unsolved | unsolved |")
    assert pd.read_csv("kept/runs.csv")[["seed", "steps"]].to_numpy().tolist() == [[1, 20], [2, 20]]
    assert main(["score", "kept/bootdqn"]) == 0


def test_scaling(benchmark):
    lines = benchmark("scaling.py cartpole_swingup/0 deep_sea/0 --members 2 --steps 20 --rounds 1")
    for env in "cartpole_swingup/0", "deep_sea/0":
        for agent in "bootdqn-prior", "smc-dqn":
            assert_printed(lines, f"| `{env}` | {agent} | 2 | 20 | ~ | # |")


def test_cnn_speed(benchmark, monkeypatch):
    monkeypatch.setattr("ensembayes.agents.SMCDQNConfig.period_at", lambda *_: 100)  # one update takes a second
    lines = benchmark("cnn_speed.py MinAtar/Breakout-v1 --warm-up 1 --steps 1")
    assert_printed(lines, *(f"| MinAtar/Breakout-v1 | {agent} | ~ | ~ | ~ |" for agent in ("smc-dqn", "dqn")))


def test_image_replay(benchmark):
    lines = benchmark("image_replay.py dqn --steps 40")
    assert_printed(lines, "frames 1 MB, checkpoint # MB, peak # MB, saving #% of the processor time")


def test_baselines(benchmark):
    lines = benchmark("baselines.py bandit/0:2 --seeds 1")
    assert_printed(lines, *(f"| bandit/0:2 | {agent} | # | # | # |" for agent in ("bootdqn-prior", "dqn-paper")))


def test_paper(benchmark, monkeypatch):
    monkeypatch.setattr("concurrent.futures.ProcessPoolExecutor", ThreadPoolExecutor)
    monkeypatch.setattr("exploration_tasks.episode", lambda agent, env: [env.reset().observation.size])
    for _ in range(2):  # the second finds the runs done
        lines = benchmark("paper.py --seeds 1 --episodes 2 --out . --figure paper.png")
    assert_printed(lines, "BootDQN | 100 | 400 | 3 | 8", "SMC-DQN, default | 100 | 400 | 3 | 8")
    assert len(Path("paper.jsonl").read_text().splitlines()) == 20
    assert Path("paper.png").exists()


def test_exploration(benchmark, monkeypatch):
    monkeypatch.setattr("concurrent.futures.ProcessPoolExecutor", ThreadPoolExecutor)
    for _ in range(2):  # the second finds the runs done
        lines = benchmark("exploration.py sea-10-4-bits frozen-lake bandit-0.1 --steps 5 --seeds 1 --out .")
    assert_printed(lines, "| sea-10-4-bits | episodes | - | - | - | - |", "| bandit-0.1 | regret | # | # | # | # |")
    sea, *others = map(json.loads, Path("default-5-steps.jsonl").read_text().splitlines())
    assert (sea["episodes"], len(others)) == (None, 2)
    for agent, part in ("networks", "budget"), ("default", "headroom"):
        lines = benchmark(f"exploration.py bandit-0.1 --ablate {agent} --steps 2 --seeds 1 --out .")
        assert_printed(lines, f"| {agent} | # |", f"| no-{part} | # |")


@pytest.mark.usefixtures("_python_is_this_process")
def test_sweep_robustness(benchmark):
    lines = benchmark("sweep_robustness.py kills --episodes 2 --kills 2 --within 0.01")
    assert lines.count("kill 2: 0 runs have a checkpoint") == lines.count("All 4 CSVs are identical.") == 2
    lines = benchmark("sweep_robustness.py workers --episodes 1")
    assert_printed(lines, "Two workers give # times the throughput of one.")


@pytest.mark.usefixtures("_python_is_this_process")
def test_speed(benchmark):
    lines = benchmark("speed.py --parts langevin start --rounds 1 --turn 0.01 --product-side 64 --starts 1")
    assert_printed(lines, "| 8-50-50-3 | ~ | ~ | ~ |", "| Deep Sea 50, all 1,275 states seen | ~ | ~ | ~ |")
    assert_printed(lines, "BootDQN starts in ~ s.", "SMCDQN starts in ~ s.", "torch alone loads in ~ s.")
    lines = benchmark("speed.py --parts compile --starts 1 --first-run 'bandit/0 --episodes 1'")
    assert_printed(lines, "The first run compiles for ~ s.")


def test_against_numpyro(benchmark):
    line = {"data": {"X": [[1], [2]], "y": [1, 2]}, "mean_and_sd": {"beta[1]": [1, 1], "sigma": [1, 1]}}
    Path("posteriors.json").write_text(json.dumps({"two_points-blr": line}))
    lines = benchmark(
        "against_numpyro.py posteriors.json --models blr hierarchical --samplers ours --seeds 1 --draws 4"
    )
    assert_printed(
        lines, "| blr | ours | ~ | ~ | ~ | # | # | # | # |", "| hierarchical | ours | ~ | ~ | ~ |  |  | # | # |"
    )


def test_features(benchmark):
    lines = benchmark("features.py --parts samplers networks kitchen-sinks agents modules --sizes small --scale 0.002")
    assert len(lines) == 2 + 9 + 5 + 2 + 6 + 6
    assert_printed(lines, "| `sample`, nuts | autograd's gradients alone | 200 rows | # | # |")


def test_smc_accuracy(benchmark):
    lines = benchmark("smc_accuracy.py --particles 20 --seeds 1 2")
    assert_printed(
        lines,
        "evidence_error, 10 dimensions, sd 1.0: mean #, sd #, largest #, stated standard error # (# to #)",
        "weight_error, 2 dimensions, sd (0.1, 0.6): mean #, sd #, largest #",
    )


def test_uci(benchmark, monkeypatch):
    monkeypatch.setattr("ensembayes.experiments.regression.table.fit.save_pictures", lambda *_: None)
    pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["x", "y"]).to_csv("own.csv", index=False)
    Path("own_test_rows.txt").write_text("0 1\n2 3\n")
    for splits in 1, 2:
        lines = benchmark(f"uci.py . --tables own --splits {splits} --flags '--methods mclmc --draws 4 --burn-in 0'")
    assert_printed(lines, "| own | # ± # | # ± # | # ± # | # ± # |")
    assert pd.read_csv("runs/uci.csv")["split"].tolist() == [0, 1]


def test_synthetic_tables(benchmark):
    benchmark("synthetic_tables.py . --rows 5")
    assert [len(pd.read_csv(path)) for path in Path().glob("*.csv")] == [1005] * 8


def test_kitchen_sinks_against_smc(benchmark):
    lines = benchmark("kitchen_sinks_against_smc.py --functions tanh --seeds 1 --particles 20 --frequencies 5")
    assert_printed(lines, *(f"tanh {row} SMC #, EKS #, UKS #, default #" for row in ("1", "mean:")))


def test_kitchen_sinks_scaling(benchmark):
    lines = benchmark("kitchen_sinks_scaling.py --rows 20 --seeds 1")
    assert_printed(lines, "| EKS | 20 | ~ | # | #% | 1 |", "| UKS | 20 | ~ | # | #% | 1 |")
    lines = benchmark("kitchen_sinks_scaling.py --problem seismic --methods eks --rows 20 --seeds 1")
    assert_printed(lines, "| EKS | 20 | ~ | # | #% | 1 |")


def test_kitchen_sinks_coverage(benchmark):
    lines = benchmark("kitchen_sinks_coverage.py --problems linear --seeds 2")
    assert_printed(lines, "| linear | #% (#), 2" + " | #% (#), #" * 4 + " |")


def test_classification_speed(benchmark):
    lines = benchmark("classification_speed.py epoch --examples 100 --rounds 1")
    assert_printed(lines, "pSGLD: # s an epoch (# to #)", "Ratio: # (# to # over 1 rounds)")
    lines = benchmark("classification_speed.py steps --models fnn-mnist lenet --batch-size 2")
    assert_printed(lines, "| `fnn` | # | 2 | # |", "| `lenet` | # | 2 | # |")


def test_bndl_speed(benchmark):
    lines = benchmark("bndl_speed.py --width 0.0625 --batch-size 4 --rounds 1")
    assert_printed(lines, *(f"{name}: median #, from # to #" for name in ("linear", "bndl", "ratio")))


def test_bndl_heads(benchmark):
    x = np.random.default_rng(0).normal(size=(2, 60, 3))
    np.savez("data.npz", x_train=x[0], y_train=x[0, :, 0] > 0, x_test=x[1], y_test=x[1, :, 0] > 0)
    flags = "--per-class 20 10 --seeds 1 --flags '--epochs 1 --hidden-sizes 4' --plot density.png"
    lines = benchmark(f"bndl_heads.py data.npz --out heads --heads 'bndl --density 0.5' {flags}")
    assert_printed(lines, "| `bndl --density 0.5` | # | # | # | # | # | # |")
    assert Path("density.png").read_bytes().startswith(b"\x89PNG")


def test_calibration(benchmark, monkeypatch):
    pytest.importorskip("sklearn")
    monkeypatch.setattr("ensembayes.experiments.classification.study.write_outputs", lambda *_: None)
    lines = benchmark("calibration.py --out runs --tables modechoice --seeds 1 --flags '--epochs 2 --hidden-sizes 4'")
    assert_printed(lines, "| modechoice | 840 |" + " # ± # |" * 4)


def test_unfamiliar_images(benchmark, monkeypatch):
    monkeypatch.setattr("ensembayes.experiments.classification.study.write_outputs", lambda *_: None)
    np.savez("data.npz", x=np.random.default_rng(0).integers(0, 256, (60, 8, 8), np.uint8), y=np.arange(60) % 3)
    flags = "--held-out 1 --seeds 1 --methods rmsprop --flags '--epochs 1 --hidden-sizes 4'"
    lines = benchmark(f"unfamiliar_images.py data.npz --other data.npz --out runs {flags}")
    assert_printed(lines, "| `rmsprop` | unfamiliarity | # | # | # | # | # |")


def test_device_cost(benchmark):
    lines = benchmark("device_cost.py --runs 2")
    assert_printed(lines, "| Compiler | # | # |", "| Triton | 4 | 3 |", "| All | # | # |")


# In a row's process. Two stand-ins fail and hang.
GPU_ROW = """
import sys, time
sys.path.insert(0, folder)
import gpu_rows
gpu_rows.bsuite, gpu_rows.scan = lambda *_: 1 / 0, lambda *_: time.sleep(600)
gpu_rows.work(*args)
"""


@pytest.fixture
def gpu(benchmark, monkeypatch, warm_workers):
    def process(target, args):
        return warm_workers.Process(target=exec, args=(GPU_ROW, {"folder": str(BENCHMARKS), "args": args}))

    monkeypatch.setattr(multiprocessing.get_context("spawn"), "Process", process)
    return lambda flags: benchmark(f"gpu.py --device cpu --runs 2 --warm-up 0 --turn 0 {flags}")


def test_gpu(gpu, tmp_path):
    (tmp_path / "test_one.py").write_text("def test_cuda(): pass")
    sizes = f"--models lenet --width 0.1 --batch-size 4 --batches 3 --tests {tmp_path}/test_one.py"
    lines = gpu(f"--rows bootdqn smc classify tests sweep {sizes} --sweep 'mnist/0 --episodes 2'")
    figures = [line.rpartition(" | ")[0] for line in lines]
    for agent in "BootDQN+prior", "SMC-DQN without cells":
        assert_printed(figures, f"| {agent}, 2 runs of catch, total steps/s | #")
    assert_printed(figures, "| `classify --preset lenet`, examples/s | #")
    assert_printed(figures, "| `sweep mnist/0 --episodes 2` with BootDQN+prior, minutes | #")
    assert_printed(lines, "| The CUDA tests |  | 1 passed in #s |")
    assert lines[-1].endswith("| 1 of 1 runs done |")


def test_gpu_goes_on_past_a_row_that_hangs_or_fails(gpu, capfd):
    with pytest.raises(SystemExit, match="1"):
        gpu("--rows scan bsuite --seconds 2")
    lines = capfd.readouterr().out.splitlines()
    assert_printed(lines, "| scan |  | failed: out of time after # s |")
    assert lines[-1].startswith("| bsuite |  | failed: ")  # on a busy machine, for want of time too


# With the `bench` extra the rest load JAX, whose threads would make the forks above unsafe.


def test_the_scan_in_jax_learns_catch(benchmark):
    pytest.importorskip("haiku")
    from jax_agents import scanned_catch

    *_, last = itertools.islice(scanned_catch(2, 900), 4)
    assert last > 0.5


def test_speed_beside_jax(benchmark):
    pytest.importorskip("haiku")
    lines = benchmark("speed.py --parts agents --envs catch/0 --warm-up 130 --rounds 1 --turn 0.01")
    for agent in "bsuite's agent", "Vmapped JAX", "BootDQN+prior", "SMC-DQN":
        assert_printed(lines, f"| `catch/0` | {agent} | ~ | ~ |")


def test_against_blackjax(benchmark):
    pytest.importorskip("blackjax")
    reference = "--reference-burn-in 20 --reference-draws 8"
    lines = benchmark(f"against_blackjax.py --seeds 1 2 --particles 10 --sgld-steps 200 {reference}")
    for library in "nn.Sequential", "EnsembleMLP", "BlackJAX":
        for row in "SMC, ESS target 0.5, 1 trajectories a stage", "SGLD, 200 steps":
            assert_printed(lines, f"{row}, {library}: # s (# to #), error # ± #")


def test_last_layer(benchmark):
    lines = benchmark("last_layer.py mlp --examples 4 --repeats 2")
    form = "mlp: 2570 sampled and # frozen; set-up # s; forward # ms; gradient # ms (# to #); predict # ms; "
    assert_printed(lines, form + "draws # MB; file # MB")
