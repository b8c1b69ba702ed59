"""`ensembayes classify`."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from ...support.errors import InputError
from ..runner.folder import read_json
from ..setting_fields import flag
from .presets import PRESETS
from .settings import METHODS, METHODS_OF, PUBLISHED_DROPOUT, ClassifySettings, Kind, settings_from


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "classify",
        help="train a Bayesian classifier",
        description="Train a classifier of images, shapes or rows, and score it. The same command resumes it.",
        allow_abbrev=False,
    )
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("data", metavar="DATA", help="a name such as mnist; a folder of IDX, CIFAR or image files; npz, mat or CSV")
    add("--out", type=Path, metavar="DIR", help="the run's folder (default: one under runs/, named by the settings)")
    add("--preset", metavar="NAME", help=f"published settings, which other flags override: {', '.join(PRESETS)}")
    add("--config", type=Path, metavar="FILE", help="a run's config.json to start from; other flags override it")
    add("--checkpoint-every", type=float, default=60, metavar="SECONDS", help="(default: %(default)s)")
    add_machine_flags(parser)
    group = parser.add_argument_group("settings")
    for setting in fields(ClassifySettings):
        kind, default = setting.metadata["kind"], "" if setting.default is None else f" (default: {setting.default})"
        parsing: dict[str, Any] = {"type": _parser(kind), "metavar": kind.metavar}
        if setting.name == "hidden_sizes":
            parsing |= {"type": int, "nargs": "*"}
        elif setting.name == "dropout":
            parsing |= {"nargs": "?", "const": PUBLISHED_DROPOUT}
        group.add_argument(flag(setting.name), help=setting.metadata["help"] + default, **parsing)


def add_machine_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N (default: cpu)")
    parser.add_argument("--threads", type=int, metavar="N", help="CPU threads (default: OMP_NUM_THREADS, or 1)")


def use_threads(threads: int | None) -> None:
    if threads is not None:
        if not 1 <= threads <= 1024:
            raise InputError(f"--threads must be from 1 to 1024, not {threads}")
        import torch

        torch.set_num_threads(threads)


def saved_settings(config: Path) -> dict[str, Any]:
    content = read_json(config)
    if content.get("command") != "classify" or not isinstance(content.get("settings"), dict):
        raise InputError(f"{config} is not the config of a classify run: give the config.json in such a run's folder")
    found_out = "device", "data_fingerprint", "backbone_fingerprint"
    return {key: value for key, value in content["settings"].items() if key not in found_out}


def run(options: argparse.Namespace) -> None:
    if options.config and options.preset:
        raise InputError("--config and --preset each set every setting: give one of them")
    given = {
        each.name: value for each in fields(ClassifySettings) if (value := getattr(options, each.name)) is not None
    }
    saved = saved_settings(options.config) if options.config else {}
    if saved:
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
    settings = settings_from(saved | given, options.preset)
    use_threads(options.threads)

    # torch loads slowly, so it waits until the settings have been checked.
    from .study import Classification

    study = Classification(options.data, settings, options.out, options.device, progress=True)
    summary = study.finished_summary()
    if summary is None:
        summary = study.run(options.checkpoint_every)
    else:
        print("This run has already finished. Choose another --out to run it again.", file=sys.stderr)
    _print_summary(f"{settings.backbone or settings.model} by {settings.method}", summary, study.folder.path)


def _parser(kind: Kind) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            return kind.plain(text)
        except (ValueError, ArithmeticError):
            raise argparse.ArgumentTypeError(f"must be {kind.wording}, not {text!r}") from None

    return parse


def _print_summary(title: str, summary: dict[str, Any], folder: Path) -> None:
    try:
        lines = [
            "{title}: epochs {epochs}, samples {samples}, {seconds:.1f} s",
            *["Resumed from step {resumed_from_step}"] * bool(summary["resumed_from_step"]),
            "Test error {test_error:.2%} of {test_examples:,}, NLL {nll:.4f}, Brier score {brier:.4f}, ECE {ece:.4f}",
            "PAvPU {pavpu:.2%}, uncertain {uncertain_fraction:.2%} (draws {pavpu_draws}, p > {pavpu_threshold})",
            *["Density {density:.2%}"] * ("density" in summary),
            *[
                "Factors {factors_used}, a class's only one {factors_used_alone}; identifiable by their zeros in the "
                "weights {factors_identifiable_by_weights}, in the features {factors_identifiable_by_features}"
            ]
            * ("factors_used" in summary),
            "Results are in {folder}",
        ]
        print("\n".join(lines).format_map(summary | {"title": title, "folder": folder}))
    except KeyError as error:
        raise InputError(f"the summary in {folder} lacks {error}: move it away, and it will be written again") from None
