"""`ensembayes classify`."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ...support.errors import InputError
from ...support.settings import whole
from ..runner import flags
from ..runner.former_readings import read_as_stored
from .presets import PRESETS
from .settings import METHODS, METHODS_OF, ClassifySettings, settings_from


def add_to(commands: Any) -> None:
    about = "Train a classifier of images, shapes or rows, and score it. The same command resumes it."
    parser = flags.add_command(commands, "classify DATA", run, "train a Bayesian classifier", about)
    add = parser.add_argument
    add("data", metavar="DATA", help="a name such as mnist; a folder of IDX, CIFAR or image files; npz, mat or CSV")
    flags.add_settings(parser, ClassifySettings())
    add("--preset", metavar="NAME", help=f"published settings, which other flags override: {', '.join(PRESETS)}")
    flags.add_folder_flags(parser)
    add_threads_flag(flags.add_machine_flags(parser, checkpoints=True))


def add_threads_flag(add: Callable[..., object]) -> None:
    add("--threads", type=int, metavar="N", help="CPU threads (default: OMP_NUM_THREADS, or 1)")


def use_threads(threads: int | None) -> None:
    if threads is not None:
        whole(1, 1024).checked("--threads", threads)
        import torch

        torch.set_num_threads(threads)


def saved_settings(config: Path) -> dict[str, Any]:
    return {key: value for key, value in flags.saved_settings(config, "classify").items() if key != "device"}


def run(options: argparse.Namespace) -> None:
    if options.config and options.preset:
        raise InputError("--config and --preset each set every setting: give one of them")
    given = flags.given_settings(options)
    saved = _still_fitting(saved_settings(options.config), given) if options.config else {}
    settings = settings_from(saved | given, options.preset)
    use_threads(options.threads)

    # torch loads slowly, so it waits until the settings have been checked.
    from .study import Classification

    machine = {"device": options.device or "cpu", "checkpoint_every": options.checkpoint_every}
    study_of = partial(Classification, options.data, out=options.out, **machine)
    flags.run_study(read_as_stored(study_of, settings, options, "classify"), options)


def _still_fitting(saved: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The saved settings, without those that were resolved for something that the flags change."""
    saved_method = settings_from(saved).method
    method = given.get("method", saved_method)
    saved = {name: value for name, value in saved.items() if method in METHODS_OF.get(name, [method])}
    if given.keys() & {"density", "weight_threshold"}:  # either replaces the other
        saved |= {"density": None, "weight_threshold": None}
    # A step size or a temperature of 0 that was resolved for one kind of method does not suit the other kind.
    old, new = METHODS[saved_method], METHODS[settings_from(saved | given).method]
    if old.preconditioned != new.preconditioned:
        saved.pop("step_size", None)
    if not old.samples:
        saved.pop("temperature", None)
    if saved_method == "mc-dropout" != method:
        saved.pop("dropout", None)
    if given.get("model", saved.get("model")) != saved.get("model"):
        saved.pop("step_size", None)
    if "epochs" in given and saved.get("epochs"):  # the schedule keeps its shape
        durations = [name for name in ("halve_every", "burn_in", "thinning") if saved.get(name)]
        saved |= {name: saved[name] * (given["epochs"] / saved["epochs"]) for name in durations}
    return saved
