"""Every stored agent answers as it did in the release that `fixtures/agent_answers.json` was recorded with.

`python tests/agents/test_stored_agents.py` adds the answers of new fixtures, and leaves the others as they are.
"""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from torch import nn
from torch.distributions import StudentT

from ensembayes.agents import DQN, SMCDQN, BootDQN

FIXTURES = Path(__file__).parents[1] / "fixtures"
ANSWERS = FIXTURES / "agent_answers.json"
CLASSES = {"smc-dqn": SMCDQN, "bootdqn-prior": BootDQN, "bootdqn": BootDQN, "dqn": DQN}
OWN_PARTS = {
    "network": lambda shape, actions: nn.Sequential(
        nn.Flatten(), nn.Linear(math.prod(shape), 2), nn.ReLU(), nn.Linear(2, actions)
    ),
    "prior": StudentT(5.0),
    "likelihood": lambda q_values, targets: StudentT(4.0, q_values, 0.05).log_prob(targets),
}


def made_with(path):
    with safe_open(path, "numpy") as file:
        return json.loads((file.metadata() or {}).get("state", "{}")).get("agent", {}).get("made_with", {})


def answers(name, **options):
    made = made_with(FIXTURES / name)
    parts = OWN_PARTS if "likelihood" in made["config"] else {}
    agent, size = CLASSES[made["agent"]].load(FIXTURES / name, **parts, **options), math.prod(made["observation_shape"])
    observations = np.stack([np.eye(size)[0], np.eye(size)[size // 2], np.cos(np.arange(size))])
    return {"q_values": agent.q_values(observations.reshape(3, *made["observation_shape"])), "weights": agent.weights}


STORED = sorted(
    path.relative_to(FIXTURES).as_posix()
    for path in FIXTURES.rglob("*.safetensors")
    if made_with(path).get("agent") in CLASSES
)


@pytest.mark.parametrize("backend", [None, "torch"])
@pytest.mark.parametrize("name", STORED)
def test_it_answers_as_when_it_was_stored(name, backend):
    expected, found = json.loads(ANSWERS.read_text())[name], answers(name, backend=backend)
    np.testing.assert_allclose(found["weights"], expected["weights"], rtol=1e-5)
    size = np.abs(expected["q_values"]).max()
    np.testing.assert_allclose(found["q_values"], expected["q_values"], rtol=1e-4, atol=1e-6 * size)


def test_no_fixture_is_gone():
    assert sorted(json.loads(ANSWERS.read_text())) == STORED


if __name__ == "__main__":
    known = json.loads(ANSWERS.read_text()) if ANSWERS.exists() else {}
    rounded = np.vectorize(lambda value: float(f"{value:.7g}"))
    for name in set(STORED) - set(known):
        known[name] = {key: rounded(values).tolist() for key, values in answers(name).items()}
    ANSWERS.write_text("{\n" + ",\n".join(f'"{name}": {json.dumps(known[name])}' for name in STORED) + "\n}\n")
