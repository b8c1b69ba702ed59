import runpy
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "use_your_own_environment.py"


@pytest.mark.slow
def test_the_agent_learns_the_corridor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(EXAMPLE)["summary"]["mean_return_last_100"] >= 0.7
