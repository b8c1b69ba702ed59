"""The checkpoint's format, and how the states of earlier formats become today's.

Every value here is what some release did. None may follow today's defaults, which change.
"""

import math

import numpy as np

from ..models.cnn.patches import Patches
from ..samplers.networks.inputs import Inputs
from ..support.state import State
from ..support.tensor_file import FileFormat
from .former_settings import DQN_DID, completed, converted
from .replay.frames import state_of_tables

SMC_KIND = "smc-dqn-3"
# Until format 5 there were two SMC-DQNs: one with cells, and one for the tabular and paper presets.
_CELLS_KIND, _PRESETS_KIND = "smc-dqn-2", "SMCDQNConfig"

_DQN_KINDS = "BootDQNConfig", "DQNConfig"


def migrate_agent(agent: State) -> None:
    """In place, from format 3 on. It goes by what the state holds, since a `state_dict` has no version."""
    made = agent["made_with"]
    if made["config_class"] in _DQN_KINDS and "value_limit" not in agent:
        made["config"] = DQN_DID | made["config"]
        agent |= {"output_unit": 1.0, "value_limit": math.inf}
    if migrate := {_CELLS_KIND: _from_cells_agent, _PRESETS_KIND: _from_preset}.get(made["config_class"]):
        settings = made["config"]
        made |= {"config_class": SMC_KIND, "config": converted(completed(settings))}
        agent |= {"kernel_class": "SymplecticEuler", "conversion": None}
        migrate(agent)
        if migrate is _from_preset:
            agent["conversion"] = {"converted_at_step": agent["steps"], "converted_from": settings}
    if made["config_class"] == SMC_KIND and "budget" not in agent:
        _from_mixtures(agent)
    if made["config_class"] == SMC_KIND and "dueling" in made["config"]:
        _from_dueling(agent)
    if made["config_class"] == SMC_KIND and "surprises" not in agent["model"]:  # until format 11
        made["config"], agent["model"]["surprises"] = completed(made["config"]), np.full(16, -1)
    if made["config_class"] == SMC_KIND:
        agent["model"]["targets"].setdefault("widening", 0.0)  # until format 12
    replay = agent["model"]["data"] if made["config_class"] == SMC_KIND else agent.get("replay")  # none if a user's own
    if replay and "frames" not in replay:
        _from_two_tables(agent, replay)


def _from_mixtures(agent: State) -> None:
    """Until format 9, a particle's values mixed its network's with its cells'. Now one of the two acts."""
    made, model, cells = agent["made_with"], agent["model"], agent["cells"]
    made["config"], data = completed(made["config"]), model["data"]
    agent |= {
        "novelty": None,
        "sample_at": 0,
        "budget": {"forgone": 0.0, "optimism": 1.0, "unit": model["targets"]["unit"]},
    }
    data["fields"].pop("next_cell", None)
    data["fields"]["off_policy"] = np.zeros_like(data["fields"]["follows"])
    data["moments"] |= {"table": data["moments"]["table"][:3], "quantiles": np.zeros((3, len(data["input_counts"])))}
    data["scaling"]["limit"] = model["targets"]["error_sd"] = math.inf
    if cells:
        values, partition, shares = cells["values"], cells["partition"], cells["mixing"]["population"]
        position = np.exp(shares["weights"]["log"]) @ shares["particles"].ravel()  # log odds of 14 · position - 8
        act = not partition["is_outgrown"] and position < 0.45  # a share of 0.15: coarse cells play badly
        cells |= {"act": bool(act), "scored": np.zeros((0, 4)), "concordance": 0.0}
        partition |= {"are_states": bool(act), "redraw_at": 0}
        values["optimism"] = values.get("hope", 1.0)
        agent["budget"] |= {"forgone": 2 * values.get("forgone", 0.0), "optimism": values["optimism"]}


def _from_dueling(agent: State) -> None:
    """In format 9, a built-in network's last output, times `dueling`, was added to the others. It is folded in."""
    made, size = agent["made_with"], len(agent["seen_inputs"])
    settings, actions = made["config"], made["num_actions"]
    if not (strength := settings.pop("dueling")) or settings.get("network", "cnn") != "cnn":
        return
    if "image" in made:
        start, shape = made["image"]
        size = Patches(size, start, shape, 4 if settings.get("memory") else 1).places.shape[1] * settings["filters"]
    length = ([size, *settings["hidden_sizes"]][-1] + 1) * (actions + 1)
    weights = (agent["population"], "particles"), (agent, "target_parameters"), (agent, "actor")
    for holder, key in *weights, (agent["kernel"], "momentum"), (agent["kernel"], "inverse_root_mass"):
        if (values := holder.get(key)) is not None:
            layer = values[:, -length:].reshape(len(values), -1, actions + 1)
            layer = layer[..., :-1] + (holder is not agent["kernel"]) * np.float32(strength) * layer[..., -1:]
            holder[key] = np.hstack([values[:, :-length], layer.reshape(len(values), -1)])


def _from_two_tables(agent: State, replay: State) -> None:
    """Until format 8, every row had its own two observations, and the CNN's prior values were never renewed."""
    replay |= state_of_tables(Inputs(**replay["observations"]), Inputs(**replay["next_observations"]))
    made, fields = agent["made_with"], replay["fields"]
    if "patches" in agent and agent["prior_parameters"] is not None:
        # A stale offset does not tell its noise from its prior, so the noise is drawn again.
        noise = np.random.default_rng(made["seed"]).normal(0, made["config"]["reward_noise"], fields["offset"].shape)
        fields["noisy_reward"] = ((fields["reward"][:, None] + noise) / agent["output_unit"]).astype(np.float32)
        fields["is_stale"] = np.ones_like(fields["reward"])


def _from_cells_agent(agent: State) -> None:
    data, networks, partition, values = map(agent.pop, ("data", "networks", "partition", "cell_values"))
    if "streaks" not in partition:  # format 3
        partition |= {"is_outgrown": False, "streaks": np.zeros((*partition["visits"].shape, 2), np.int64)}
    data["moments"] = {"count": partition["relevance"]["count"], "table": partition["relevance"]["moments"]}
    cells = {key: agent.pop(key) for key in ("mixing", "generator", "new_steps")}
    errors = {key: networks[key] for key in ("squares", "count")}
    agent |= {
        "model": {"data": data, "targets": networks["targets"], "errors": errors},
        "kernel": networks["kernel"],
        "cells": cells | {"partition": partition, "values": values},
        "generator": {"device": None},  # so that it stays as it is seeded
        "rows_learned": data["added"] - len(cells["new_steps"]),
        "report": {"data_lambda_covered": 0.0, "target_lambda_covered": 0.0},
    }


def _from_preset(agent: State) -> None:
    data, targets, health = agent.pop("data"), agent.pop("targets", {}), agent.pop("health")
    size = len(data["input_counts"])
    unlearned = data["added"] - agent["rows_learned"]
    _restore_repeats(data, targets.get("trail"))
    data["moments"] = {"count": 0, "table": np.zeros((4, size))}
    data["scaling"] = {"centres": np.zeros(size, np.float32), "factors": np.ones(size, np.float32)}
    agent |= {
        "model": {
            "data": data,
            "targets": {"unit": targets.get("unit", 1.0)},
            "errors": {"squares": 0.0, "count": 0.0},
        },
        "cells": None,
        "rows_learned": data["added"] - unlearned,
        "report": {"data_lambda_covered": 0.0, "target_lambda_covered": 0.0}
        | (health if agent["made_with"]["config"]["reweight_networks"] else {}),
    }


def _restore_repeats(data: State, trail: State | None) -> None:
    """The tabular preset kept one row, with their mean reward, for all the steps that had one outcome."""
    fields, size = data["fields"], len(data["input_counts"])
    rows = np.arange(len(fields["reward"])).repeat(fields.get("visits", 1) if data["added"] else 1)
    names = fields.keys() & {"reward", "discount", "action", "barred", "next_barred"}
    follows = np.r_[False, (np.diff(rows) == 1) & (trail["continues"][rows[:-1]] if trail else False)]
    data["fields"] = {name: fields[name][rows] for name in names} | {"follows": follows}
    for name in "observations", "next_observations":
        data[name] = {key: None if table is None else table[rows] for key, table in data[name].items()}
    if len(rows) > len(fields["reward"]):
        values, columns = data["observations"]["values"], data["observations"]["columns"]
        inputs = np.broadcast_to(np.arange(size) if columns is None else columns, values.shape)[values != 0]
        energy = np.bincount(inputs, np.square(values[values != 0], dtype=float), size)
        data |= {"added": len(rows), "input_counts": np.bincount(inputs, minlength=size), "input_energy": energy}


def _checkpoint_1_to_2(state: State) -> None:
    state["agent"]["member"] = 0


def _checkpoint_2_to_3(state: State) -> None:
    """It had no check of the values. The replay holds the rewards, though it may have averaged or dropped some."""
    agent = state["agent"]
    largest = float(abs(agent["replay" if "replay" in agent else "data"]["fields"]["reward"]).max())
    agent["value_check"] = {"largest_reward": largest, "initial_size": None, "warned": False, "observation": None}


def _checkpoint_3_onward(state: State) -> None:
    migrate_agent(state["agent"])


_MIGRATIONS = _checkpoint_1_to_2, _checkpoint_2_to_3, *9 * [_checkpoint_3_onward]
_FORMAT = FileFormat("checkpoint", "ensembayes_format_version", 12, _MIGRATIONS)
read_checkpoint, write_checkpoint = _FORMAT.read, _FORMAT.write
