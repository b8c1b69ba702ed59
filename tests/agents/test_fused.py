"""A few steps of each agent through the Triton kernels, beside the same in the torch form."""

from dataclasses import replace

import numpy as np
import pytest

from ensembayes.agents import BootDQNConfig, SMCDQNConfig

from .test_batched import SIZE, Player, together

SMALL = {"hidden_sizes": (6,), "ensemble_size": 2, "batch_size": 4}
SMC = SMCDQNConfig(**SMALL, landmarks=0, update_period=4, target_moves=2, early_updates=False)


@pytest.fixture
def both_forms(triton_device, monkeypatch):
    def compare(config, filled, play):
        fused = Player(config, 0, filled, triton_device, masks=True)
        assert fused.agent._network.has_fused_fit
        start = fused.parameters
        play(fused)
        monkeypatch.setattr("ensembayes.models.mlp.forms._has_triton", lambda _: False)
        play(plain := Player(config, 0, filled, triton_device, masks=True))
        assert fused.actions == plain.actions
        tolerance = 0.1 if triton_device == "cuda" else 1e-3  # the interpreter has no tf32
        assert np.linalg.norm(fused.parameters - plain.parameters) < tolerance * np.linalg.norm(
            plain.parameters - start
        )

    return compare


@pytest.mark.parametrize(
    ("config", "filled"),
    [
        (BootDQNConfig(**SMALL, min_replay_size=2, mask_probability=0.7, target_update_period=2), 2),
        (replace(SMC, novelty_scale=0), SIZE),
        (replace(SMCDQNConfig.paper(), **SMALL, update_period=4, data_moves=1, target_moves=1), 2),
    ],
    ids=["bootdqn", "smc-dqn", "paper"],
)
def test_a_batched_agent(both_forms, config, filled):
    both_forms(config, filled, lambda player: together([player], 4))


def test_smc_dqn_with_cells_moves_in_one_launch(both_forms):
    """With no noise, since the two forms draw other numbers."""
    both_forms(replace(SMC, landmarks=16, novelty_scale=0, temperature=0), 2, lambda player: player.play(4))
