"""Runs that an earlier release made with `sweep --backend torch --batch-runs 2`, and stopped in mid-episode.

`at_step_240.json` has what that release made of BootDQN's when it extended them.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ensembayes.agents import SMCDQN, BootDQN
from ensembayes.agents.migrations import read_checkpoint
from ensembayes.envs import load
from ensembayes.experiments import train
from ensembayes.experiments.cli import main
from ensembayes.support import ResumeWarning

STORED = Path(__file__).parents[1] / "fixtures/batched_sweep_v1"
EXTENDED = json.loads((STORED / "at_step_240.json").read_text())
SMC = "smc-dqn/seed0/cartpole-0"
MOVED = "stepped on the device, and now steps on the host.*step 131 with a new episode.*totals leave it out"

pytestmark = pytest.mark.usefixtures("no_workers")


@pytest.fixture(autouse=True)
def sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "sweep"))


def extend(run, route, steps, **options):
    config, (agent, _, label) = json.loads(Path(run, "config.json").read_text()), run.split("/")[0].partition("_")
    if route == "script":
        agent = (SMCDQN if agent == "smc-dqn" else BootDQN).load(run)
        train(agent, load(config["env"], seed=config["env_seed"]), out=run, steps=steps, progress=False, **options)
        assert agent.state_dict()["steps"] == steps
    elif route == "train":
        assert main(f"train --config {run}/config.json --out {run} --steps {steps}".split()) == 0
    else:
        command = f"sweep {config['env']} --config {run}/config.json --out . --steps {steps} --batch-runs 2"
        assert main(f"{command} --first-seed 0 --seeds 2 {label and '--label'} {label}".split()) == 0
    return json.loads(Path(run, "summary.json").read_text())


def assert_totals_are_of_whole_episodes(run):
    returns = pd.read_csv(f"{run}/returns.tsv", sep="\t")
    log = pd.read_csv(next(Path(run).glob("*.csv"))).set_index("episode")
    assert Path(run, "returns.tsv").read_text().startswith((STORED / run / "returns.tsv").read_text())
    assert returns["episode"].tolist() == list(range(1, len(returns) + 1))
    assert len(log) > len(pd.read_csv(next((STORED / run).glob("*.csv"))))
    returns = returns.set_index("episode")["episode_return"]
    for column, expected in (
        ("total_return", returns.cumsum()),
        ("raw_return", returns.cumsum()),
        ("best_episode", returns.cummax()),
    ):
        assert log[column].tolist() == expected[log.index].tolist()


@pytest.mark.parametrize(
    ("run", "route"),
    [(run, route) for run in EXTENDED for route in ("train", "sweep", "script")[: 2 if "memory" in run else 3]],
)
def test_boot_dqn_goes_on_as_it_did_in_that_release(run, route):
    assert extend(run, route, 240)["resumed_from_step"] in (35, 131)
    assert Path(run, "returns.tsv").read_text() == EXTENDED[run]["returns"]
    agent = BootDQN.load(run)
    found = agent.q_values(np.ones(agent.made_with()["observation_shape"]))
    np.testing.assert_allclose(found, EXTENDED[run]["q_values"], rtol=1e-4, atol=1e-5)


def test_a_script_goes_on_in_mid_episode_with_an_environment_that_was_on_the_host():
    run = "bootdqn-prior_memory/seed0/CartPole-v1"
    assert extend(run, "script", 100)["resumed_from_step"] == 35
    returns = pd.read_csv(f"{run}/returns.tsv", sep="\t")
    assert returns["steps"].tolist() == returns["episode_return"].cumsum().tolist()
    assert returns["steps"].max() > 35


@pytest.mark.parametrize("route", ["train", "sweep", "script"])
def test_smc_dqn_moves_to_the_host_once_and_keeps_its_totals(route, capsys):
    if route == "script":
        with pytest.warns(ResumeWarning, match=MOVED):
            summary = extend(SMC, route, 150)
    else:
        summary = extend(SMC, route, 150)
        assert "stepped on the device" in capsys.readouterr().err
    assert summary["resumed_from_step"] == 131
    assert "batched_env" not in read_checkpoint(Path(SMC, "checkpoint.safetensors"))["run"]
    shutil.copytree(SMC, "../whole/" + SMC)
    for steps in 300, 400:
        extend(SMC, route, steps)
    assert "cannot be restored" not in capsys.readouterr().err
    assert_totals_are_of_whole_episodes(SMC)
    extend("../whole/" + SMC, "train", 400)
    assert Path(SMC, "returns.tsv").read_text() == Path("../whole", SMC, "returns.tsv").read_text()
    assert main(["score", "smc-dqn"]) == 0


@pytest.mark.parametrize("seed", [0, 1], ids=["after some episodes", "in the first"])
def test_callbacks_move_boot_dqn_to_the_host_with_its_totals(seed):
    run = f"bootdqn-prior/seed{seed}/cartpole-0"
    with pytest.warns(ResumeWarning, match=MOVED):
        extend(run, "script", 140, callbacks=[lambda step: None])
    assert extend(run, "train", 400)["resumed_from_step"] == 140
    assert_totals_are_of_whole_episodes(run)
