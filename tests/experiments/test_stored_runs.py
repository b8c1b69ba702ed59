"""Runs that earlier releases stored go on with their own settings, whatever today's defaults are."""

import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ensembayes.agents import SMCDQN, BootDQN, SMCDQNConfig
from ensembayes.envs import load
from ensembayes.experiments import train
from ensembayes.experiments.cli import main
from ensembayes.samplers import PSGLDKernel
from ensembayes.support import FolderError

FIXTURES = Path(__file__).parents[1] / "fixtures"
CELLS, PAPER = "sweep_v5/smc-dqn/seed0/catch-0", "sweep_v5/smc-dqn_paper/seed0/catch-0"
TABULAR = [f"sweep_v5/smc-dqn_tabular/seed0/{name}-0" for name in ("deep_sea", "mountain_car")]
WITH_CELLS = CELLS, "run_v6"
RUNS = "run_v1", "run_v2", *TABULAR, PAPER, *WITH_CELLS
CONVERSION = "it goes on as SMC-DQN without cells"

pytestmark = pytest.mark.filterwarnings("ignore:.*resumes with other packages")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path):
    return json.loads(Path(path).read_text())


def command(text):
    return main(shlex.split(text))


def check_it_went_on(folder, name, steps):
    before, after = read(FIXTURES / name / "summary.json"), read(f"{folder}/summary.json")
    assert after["steps"] == steps
    assert after["resumed_from_step"] >= before["steps"]
    assert after.get("converted_at_step") == (None if name in WITH_CELLS else before["steps"])
    if name not in WITH_CELLS:
        assert after["converted_from"] == read(FIXTURES / name / "config.json")["agent_config"]
    (log,) = (FIXTURES / name).glob("*.csv")
    assert Path(folder, log.name).read_text().startswith(log.read_text())
    assert bool(read(f"{folder}/config.json")["agent_config"]["landmarks"]) == (name in WITH_CELLS)


@pytest.mark.parametrize("name", RUNS)
def test_it_goes_on_by_its_config_and_says_once_what_it_has_become(capsys, name):
    shutil.copytree(FIXTURES / name, "old")
    assert command("evaluate old --episodes 1") == command("train --config old/config.json --out old") == 0
    assert "already finished" in capsys.readouterr().out
    assert read("old/config.json") == read(FIXTURES / name / "config.json")
    for steps, notices in (160, name not in WITH_CELLS), (200, 0):
        assert command(f"train --config old/config.json --out old --no-stop-when-solved --steps {steps}") == 0
        said = capsys.readouterr().err
        assert (said.count(CONVERSION), said.count("cannot be restored")) == (notices, 0)
        check_it_went_on("old", name, steps)
    assert command("evaluate old --episodes 1") == 0


@pytest.mark.parametrize("name", RUNS)
def test_a_script_loads_it_and_goes_on(recwarn, name):
    config = read(shutil.copytree(FIXTURES / name, "old") + "/config.json")
    env = load(config["env"], seed=config["env_seed"], args=config["env_args"])
    evaluations = {key: config.get(key) for key in ("eval_every", "eval_episodes")}
    agent = SMCDQN.load("old")
    before = agent.population.particles.clone()
    train(agent, env, out="old", steps=200, progress=False, **evaluations)
    check_it_went_on("old", name, 200)
    assert (agent.population.particles != before).any()
    assert sum(CONVERSION in str(each.message) for each in recwarn) == (name not in WITH_CELLS)


def test_boot_dqn_goes_on_with_plain_q_learning():
    shutil.copytree(FIXTURES / "batched_sweep_v1/bootdqn-prior/seed0/cartpole-0", "old")
    assert command("train --config old/config.json --out old --steps 140") == 0
    agent = BootDQN.load("old")
    assert agent.state_dict()["steps"] == 140
    assert not any((agent.config.clip_targets, agent.config.consistent_targets, agent.config.shrink_outputs))


def test_the_stored_settings_of_the_paper_and_the_default_are_what_they_were():
    small = {"hidden_sizes": (4,), "ensemble_size": 2, "batch_size": 8, "target_moves": 2}
    former = {"output_scale": 0.35, "slowdown_steps": 24_000, "flatten_weights": True}
    former |= {"learning_rate": 0.2, "momentum_decay": 0.9}
    assert SMCDQN.load(FIXTURES / CELLS).config == SMCDQNConfig(**small, **former)
    former = {"flatten_weights": True, "max_stages": 2, "clone_jitter": 0.7}
    former |= {"fan_in_scaling": False, "whiten_layers": False}  # as the changelog has them
    expected = replace(SMCDQNConfig.paper(), **small, **former, data_moves=2, update_period=16)
    assert SMCDQN.load(FIXTURES / PAPER).config == expected


@pytest.mark.parametrize("name", [TABULAR[0], CELLS])
def test_the_refusal_of_a_changed_command_or_script_names_the_way_on(capsys, name):
    env = load(read(shutil.copytree(FIXTURES / name, "my run") + "/config.json")["env"])
    with pytest.raises(FolderError, match=r"load\('my run'\) and then train"):
        train(SMCDQN(env.observation_spec(), env.action_spec()), env, out="my run", steps=200)
    assert command(f"train {env.name} --steps 200 --out 'my run'") == 2
    way_on = re.search(r"--config .* --out '.*?'", capsys.readouterr().err)[0]
    assert command(f"train {way_on} --steps 200") == 0
    check_it_went_on("my run", name, 200)


@pytest.mark.usefixtures("no_workers")
def test_a_sweep_goes_on_by_the_config_that_its_refusal_names(capsys):
    shutil.copytree(FIXTURES / "sweep_v5", "sweep_v5")
    sweep = "sweep --label tabular --steps 150 --out sweep_v5"
    assert command(f"{sweep} deep_sea/0 mountain_car/0") == 2
    way_on = re.search(r"--config \S+", capsys.readouterr().err)[0]
    # The second command meets a folder with runs of both releases, and begins a new one.
    for targets in "deep_sea/0", "deep_sea/0 mountain_car/0 bandit/0":
        assert command(f"{sweep} {targets} {way_on}") == 0
    assert "2 runs done, 1 already finished" in capsys.readouterr().out
    for name in TABULAR:
        check_it_went_on(name, name, 150)


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize(("name", "mixes"), [(TABULAR[0], True), (PAPER, False), (CELLS, False)])
def test_new_runs_beside_those_of_an_agent_that_is_gone_are_pointed_out(capsys, name, mixes):
    shutil.copytree(FIXTURES / name, f"old/smc-dqn/seed0/{Path(name).name}")
    assert command(f"sweep bandit/0 --steps 5 --out old --config {FIXTURES / name}/config.json") == 0
    assert ("even new ones" in capsys.readouterr().err) == mixes
    assert command("score old") == 0
    assert ("differ in their settings" in capsys.readouterr().err) == mixes


def test_a_run_with_a_changed_update_is_not_taken_for_one_without(capsys):
    class Lazy(SMCDQN):
        def target_pass(self):
            pass

    def run(out, episodes, agent_class=SMCDQN, kernel=None):
        agent = agent_class((env := load("bandit/0")).observation_spec(), env.action_spec(), config=config)
        agent.kernel = kernel(agent.population, 1e-4) if kernel else agent.kernel
        train(agent, env, out=out, episodes=episodes, progress=False)
        return agent

    config = SMCDQNConfig(hidden_sizes=(4,), target_moves=2)
    run("plain", 3)
    for out, change in ("lazy", {"agent_class": Lazy}), ("kernel", {"kernel": PSGLDKernel}):
        run(out, 3, **change)
        for folder, options in ("plain", change), (out, {}):
            with pytest.raises(FolderError, match="update is"):
                run(folder, 6, **options)
        assert command(f"train --config {out}/config.json --out {out} --episodes 6") == 2
        assert "its own update" in capsys.readouterr().err
        assert command(f"evaluate {out} --episodes 1") == 0
        resumed, whole = run(out, 6, **change), run(f"whole-{out}", 6, **change)
        assert (resumed.population.particles == whole.population.particles).all()


def test_a_config_s_usual_length_stays_with_its_environment(capsys):
    for episodes, expected in (10_000, 1000), (70, 70):
        Path("config.json").write_text(json.dumps({"env": "catch/0", "episodes": episodes}))
        assert command("sweep catch/0 mountain_car/0 --config config.json --dry-run") == 0
        lengths = dict(re.findall(r"on (\w+)/0, seed 0, (\d+) episodes", capsys.readouterr().out))
        assert lengths == {"catch": str(episodes), "mountain_car": str(expected)}


@pytest.mark.slow
def test_a_stored_sweep_is_scored_and_reported_with_the_settings_that_it_had(capsys):
    shutil.copytree(FIXTURES / "sweep_v5", "old")
    assert command("score old --json") == 0
    scores = json.loads(capsys.readouterr().out)["agents"]
    assert {name: list(each["experiments"]) for name, each in scores.items()} == {
        "smc-dqn": ["catch"],
        "smc-dqn_paper": ["catch"],
        "smc-dqn_tabular": ["deep_sea"],
    }
    assert command("report old") == command("evaluate old/smc-dqn_paper/seed0/catch-0 --best --episodes 1") == 0
    assert "untried_value" in Path("old/report.html").read_text()
