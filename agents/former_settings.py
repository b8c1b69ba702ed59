"""How the settings that earlier releases stored become today's. The command line needs this before it loads torch.

Every value here is what some release did. None may follow today's defaults, which change.
"""

from typing import Any

_CELLS_AGENT_HAD = {"landmarks", "sweeps", "cell_noise", "return_steps", "target_moves", "max_drift", "reweight"}
_CELLS_AGENT_DID = {
    "likelihood_sd": None,
    "fan_in_scaling": True,
    "output_scale": 0.35,
    "scale_inputs": True,
    "scale_values": True,
    "clip_targets": True,
    "early_updates": True,
    "handover_chance": 0.05,
    "data_moves": 0,
    "cycle_length": 0,
    "precondition": True,
    "whiten_layers": True,
    "reweight_networks": False,
    "resampling": "systematic",
    "ess_target": 0.9,
    "max_stages": 2,
    "flatten_weights": True,
    "clone_jitter": 0.0,
}
_PRESETS_HAD = {"count_repeats", "reweight_target_pass", "open_jitter", "output_scale", "likelihood_sd", "data_moves"}
_RULES = {"untried_value", "draw_rewards", "tie_width", "novelty_bonus", "advantage_weight", "dither_probability"}
_RULES |= {"open_jitter", "input_jitter", "adapt_to_survival", "lazy_data_pass"}
_REMOVED = _RULES | {"count_repeats", "reweight_target_pass", "batch_growth"}

# Until format 7, BootDQN and DQN did plain Q-learning. Every release has stored all the settings that they had.
_DQN_HAD = {"hidden_sizes", "negative_slope", "discount", "learning_rate", "adam_beta1", "adam_beta2", "batch_size"}
_DQN_HAD |= {"update_period", "target_update_period", "replay_capacity", "min_replay_size"}
DQN_DID = {"clip_targets": False, "consistent_targets": False, "shrink_outputs": False}


def completed(settings: dict[str, Any]) -> dict[str, Any]:
    """The stored settings of an agent that still exists, in today's terms. Any others are as they were."""
    if settings.keys() >= _DQN_HAD:
        return DQN_DID | settings
    if settings.keys() >= _PRESETS_HAD and not _had_rules(settings) and settings["reweight_target_pass"]:
        return converted(settings)
    if not settings.keys() >= _CELLS_AGENT_HAD:
        return settings
    # Until format 9 only the cells explored. Now novelty shares their work. Two switches have since gone.
    settings = {name: value for name, value in settings.items() if name not in ("dueling", "double_q")}
    return _CELLS_AGENT_DID | {"novelty_scale": 5.0 if settings["landmarks"] else 0.0} | settings


def _had_rules(settings: dict[str, Any]) -> bool:
    return not settings["count_repeats"] or any(map(settings.get, _RULES))


def converted(settings: dict[str, Any]) -> dict[str, Any]:
    """The stored settings of a preset become those of SMC-DQN without cells, under which its networks mean the same.

    The paper's stay the paper's. For the tabular rules come novelty, and the TD targets that keep values bounded.
    """
    if not settings.keys() >= _PRESETS_HAD:
        return settings
    had_rules = _had_rules(settings)
    scale_values = not (settings["output_scale"] or settings["likelihood_sd"] or "likelihood" in settings)
    output_scale = settings["output_scale"] or (0.7 if scale_values else 10.0)
    return (
        {"return_steps": 1, "slowdown_steps": 0, "whiten_layers": False}  # which format 1 lacks
        | {name: value for name, value in settings.items() if name not in _REMOVED}
        | {"scale_inputs": False, "scale_values": scale_values, "output_scale": output_scale}
        | {"clip_targets": had_rules, "early_updates": False, "handover_chance": 0.0}
        | {"data_moves": 0 if settings.get("lazy_data_pass") else settings["data_moves"]}
        | {"reweight": True, "reweight_networks": settings["reweight_target_pass"] or not had_rules}
        | {"resampling": "systematic", "landmarks": 0, "sweeps": 32, "cell_noise": 0.3}
        | {"novelty_scale": 5.0 if had_rules else 0.0}
    )
