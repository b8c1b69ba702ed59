import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from ensembayes.experiments.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "use_your_own_network.py"


@pytest.mark.slow
def test_the_example_trains_and_reloads_an_agent_that_the_command_line_refuses(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, "--episodes", "5"])
    names = runpy.run_path(EXAMPLE)
    observation = names["env"].reset().observation
    np.testing.assert_array_equal(names["loaded"].q_values(observation), names["agent"].q_values(observation))
    assert names["loaded"].metrics()["smc/likelihood_stretch"] > 1

    capsys.readouterr()
    assert main(["evaluate", names["folder"]]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "its own network and likelihood" in line
