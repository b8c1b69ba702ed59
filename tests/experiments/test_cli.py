import json
from dataclasses import fields, replace
from pathlib import Path

import pytest

from ensembayes.agents import BootDQNConfig, SMCDQNConfig
from ensembayes.agents.config import as_stored
from ensembayes.experiments.cli import main


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(flags):
    return main(["train", *flags.split()])


def read(path):
    return json.loads(Path(path).read_text())


def test_flags_reach_the_agent_and_the_environment():
    flags = "--agent bootdqn --hidden-sizes 8 9 7 --reward-noise 0.5 --backend torch --seed 3 --episodes 4"
    assert train(f"deep_sea --env-arg size=5 --env-arg mapping_seed=7 {flags} --out run") == 0
    config = read("run/config.json")
    assert config["env_settings"] == {"size": 5, "mapping_seed": 7, "seed": 3}
    assert (config["agent"], config["seed"], config["backend"]) == ("bootdqn", 3, "torch")
    assert BootDQNConfig(**config["agent_config"]) == BootDQNConfig(
        prior_scale=0, hidden_sizes=(8, 9, 7), reward_noise=0.5
    )
    assert read("run/summary.json")["steps"] == 20


@pytest.mark.parametrize(("agent", "preset"), [("bootdqn-prior", "paper"), ("dqn", "paper"), ("dqn", "bsuite")])
def test_the_published_baselines_do_plain_q_learning(agent, preset):
    assert train(f"bandit/0 --agent {agent} --preset {preset} --episodes 1 --out run") == 0
    expected = {"clip_targets": False, "consistent_targets": False, "shrink_outputs": False, "batch_size": 32}
    expected |= {"replay_capacity": 10_000, "target_update_period": 4, "update_period": 1, "learning_rate": 1e-3}
    assert read("run/config.json")["agent_config"].items() >= expected.items()


def test_the_bsuite_preset_sets_the_original_agents_values(capsys):
    original = replace(BootDQNConfig.paper(), ensemble_size=20, batch_size=128, prior_scale=3, mask_probability=0.5)
    original = replace(original, replay_capacity=100_000, negative_slope=0)
    for agent, expected in ("bootdqn-prior", original), ("bootdqn", replace(original, prior_scale=0)):
        assert train(f"bandit/0 --agent {agent} --preset bsuite --episodes 1 --out {agent}") == 0
        assert BootDQNConfig(**read(f"{agent}/config.json")["agent_config"]) == expected
    assert train("bandit/0 --preset bsuite") == 2
    assert "add --agent bootdqn-prior" in capsys.readouterr().err


@pytest.mark.parametrize(("preset", "members"), [("paper", 10), ("default", 10), ("bsuite", 20)])
def test_an_agent_s_preset_overrides_its_saved_config(preset, members):
    assert train("catch/0 --agent bootdqn-prior --ensemble-size 3 --episodes 1 --out first") == 0
    assert train(f"--config first/config.json --preset {preset} --out second") == 0
    assert read("second/config.json")["agent_config"]["ensemble_size"] == members


def test_the_paper_preset_sets_the_published_values_and_flags_override_it():
    assert train("bandit/0 --preset paper --likelihood-sd 1 --episodes 1 --out run") == 0
    assert SMCDQNConfig(**read("run/config.json")["agent_config"]) == replace(SMCDQNConfig.paper(), likelihood_sd=1)


@pytest.mark.slow
def test_a_saved_config_repeats_the_run():
    train("catch --env-arg rows=4 --seed 5 --episodes 30 --update-period 7 --out first")
    assert train("--config first/config.json --out second") == 0
    for name in "config.json", "log.csv":
        assert Path("first", name).read_bytes() == Path("second", name).read_bytes()


def test_default_folders_keep_runs_apart_and_a_finished_run_is_skipped(capsys):
    for flags in "", "--discount 0.5", "":
        assert train(f"bandit/0 --episodes 2 {flags}") == 0
    assert len(list(Path("runs").iterdir())) == 2
    assert capsys.readouterr().out.count("already finished") == 1


@pytest.mark.parametrize(
    ("flags", "config"),
    [
        ("--batch-size 7", SMCDQNConfig(batch_size=7)),
        ("--preset default --no-reweight", SMCDQNConfig(reweight=False)),
        ("--landmarks 0 --resampling stratified", SMCDQNConfig(landmarks=0, resampling="stratified")),
        ("--likelihood-sd 0.5 --no-precondition", SMCDQNConfig(likelihood_sd=0.5, precondition=False)),
        (
            "--preset paper --no-reweight --likelihood-sd AUTO",
            replace(SMCDQNConfig.paper(), reweight=False, likelihood_sd=None),
        ),
    ],
)
def test_a_preset_is_only_settings(flags, config):
    assert train(f"bandit/0 --episodes 1 --out run {flags}") == 0
    assert read("run/config.json")["agent_config"] == json.loads(json.dumps(as_stored(config)))
    assert main(["evaluate", "run", "--episodes", "1"]) == 0


def test_the_presets_have_their_own_default_folders(capsys):
    for flags in ["--preset paper", ""] * 2:
        assert train(f"bandit/0 --episodes 2 {flags}") == 0
    assert len(list(Path("runs").iterdir())) == capsys.readouterr().out.count("already finished") == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "name an environment"),
        ("deepsea/3", "did you mean deep_sea/3"),
        ("catch/0 --agent ppo", "invalid choice"),
        ("catch/0 --episodes 0", "episodes must be"),
        ("catch/0 --seed -1", "seed must be"),
        ("catch/0 --ess-target 10", "ess_target must be above 0 and below 1"),
        ("catch/0 --prior-scale 3", "--prior-scale is not a setting of smc-dqn"),
        ("catch/0 --preset tabular", "invalid choice: 'tabular'"),
        ("catch/0 --agent mine:Agent --preset paper", "--preset is for our agents"),
        ("catch/0 --untried-value 0", "unrecognized arguments: --untried-value"),
        ("catch/0 --hidden-sizes 100000 100000", "past the limit"),
        ("catch/0 --batch-size 65536 --data-moves 10000", "past the limit"),
        ("catch/0 --agent bootdqn --replay-capacity 10", "learning never starts"),
        ("catch/0 --device cuda:99", "use device cpu"),
        ("catch --env-arg rows", "KEY=VALUE"),
        ("--config missing.json", "missing.json"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(capsys, flags, message):
    assert train(flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"env": "catch/0"', "not valid JSON"),
        ("[]", "JSON object"),
        ('{"format_version": 99}', "upgrade ensembayes"),
        ('{"seed": "3"}', "must be of type int"),
        ('{"sede": 3}', "unknown key 'sede'"),
        ('{"env": "catch/0", "agent_config": {"rate": 1}}', "rate is not a setting"),
    ],
)
def test_a_bad_config_file_is_named(capsys, text, message):
    Path("config.json").write_text(text)
    assert train("--config config.json") == 2
    assert message in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::ensembayes.samplers.DivergenceWarning")
def test_divergence_ends_with_the_setting_to_change(capsys):
    assert train("catch/0 --learning-rate 1e9 --max-drift 1e12 --out run") == 2
    assert "lower learning_rate" in capsys.readouterr().err.splitlines()[-1]
    assert not Path("run/summary.json").exists()


def test_help_lists_every_setting(capsys):
    with pytest.raises(SystemExit):
        train("--help")
    text = capsys.readouterr().out
    for setting in (*fields(SMCDQNConfig), *fields(BootDQNConfig)):
        assert f"--{setting.name.replace('_', '-')}" in text
