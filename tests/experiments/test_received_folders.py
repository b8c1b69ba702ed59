"""A folder is data: opening it imports no module that the user has not named."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from ensembayes.experiments.cli import main

pytestmark = pytest.mark.usefixtures("own_agents")

AGENT = "--agent own_agents:Averager"
CONFIG = "--config received/config.json"
EVALUATE, TRAIN = "evaluate received --episodes 1", f"train {CONFIG} --out new"
SWEEP = f"sweep CartPole-v1 {CONFIG} --dry-run"


def command(text):
    return main(shlex.split(f"{text} {AGENT}"))


@pytest.fixture
def receive():
    def make(**changes):
        assert command("train CartPole-v1 --steps 5 --out received") == 0
        Path("received/extra.py").write_text("from gymnasium import Wrapper\n")
        config = Path("received/config.json")
        config.write_text(json.dumps(json.loads(config.read_text()) | changes))

    yield make
    for module in "received", "received.extra":
        sys.modules.pop(module, None)


@pytest.mark.parametrize(
    ("line", "changes"),
    [
        *((line, {"env": "received.extra:CartPole-v1"}) for line in (EVALUATE, TRAIN)),
        *(
            (line, {"env_wrappers": ["gymnasium:Wrapper", " received.extra:Wrapper()"]})
            for line in (EVALUATE, TRAIN, SWEEP)
        ),
    ],
)
def test_a_module_is_imported_once_the_user_has_added_what_the_refusal_says(receive, capsys, line, changes):
    receive(**changes)
    assert command(line) == 2
    assert "received" not in sys.modules
    assert command(f"{line} {capsys.readouterr().err.rpartition(', add ')[2]}") == 0
    assert "received.extra" in sys.modules


@pytest.mark.parametrize(
    ("module", "is_free"),
    [
        ("gymnasium.wrappers", True),
        ("ensembayes.envs", True),
        ("minigrid.wrappers", True),
        ("ensembayes.experiments.__main__", False),
        ("gymnasium_extra", False),
        ("pytest", False),
    ],
)
def test_only_the_suites_need_no_naming(receive, capsys, module, is_free):
    receive(env=f"{module}:CartPole-v1")
    assert (command(EVALUATE) == 0) == is_free
    assert ("only you can name" in capsys.readouterr().err) != is_free


def test_an_installed_module_does_not_put_the_current_folder_on_the_path():
    """Or any optional import of a library would run a file in it."""
    before = sys.path.copy()
    assert main(["sweep", "CartPole-v1", "--wrapper", "gymnasium:Wrapper", "--dry-run"]) == 0
    assert sys.path == before


def test_evaluation_takes_no_other_environment(receive, capsys):
    receive()
    assert command(f"{EVALUATE} --env Acrobot-v1") == command(f"{EVALUATE} --wrapper gymnasium:Wrapper") == 2
    assert capsys.readouterr().err.count("only its own task") == 2
