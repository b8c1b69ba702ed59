"""Commands, and their flags from settings classes."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from ...support.errors import InputError
from ...support.settings import MAIN, SWITCH, Rule, Settings, flag
from .folder import RunFolder
from .pace import CHECKPOINT_SECONDS
from .study import Study, complete, settings_in


def add_command(
    commands: Any, usage: str, run: Callable[[argparse.Namespace], int | None], summary: str, description: str = ""
) -> argparse.ArgumentParser:
    """`usage` is the name and the positional arguments. `run` may return an exit status."""
    name, *arguments = usage.split()
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        usage=" ".join(["%(prog)s", *arguments, "[options]"]),
        help=summary,
        description=description or f"{summary[0].upper()}{summary[1:]}.",
        allow_abbrev=False,
    )
    parser.set_defaults(run=run)
    return parser


def add_folder_flags(parser: argparse.ArgumentParser, default: Path | None = None) -> None:
    where = default or "one under runs/, named by the settings"
    add = parser.add_argument
    add("--out", type=Path, default=default, metavar="DIR", help=f"the folder for the results (default: {where})")
    add("--config", type=Path, metavar="FILE", help="a run's config.json to start from; other flags override it")


def add_machine_flags(parser: argparse.ArgumentParser, *, checkpoints: bool = False) -> Callable[..., Any]:
    """Returns the `add_argument` of their group."""
    add = parser.add_argument_group("the machine").add_argument
    add("--device", help="cpu, cuda or cuda:N (default: cpu)")
    if checkpoints:
        about = "time between checkpoints, or more if they are slow to write (default: %(default)g)"
        add("--checkpoint-every", type=float, default=CHECKPOINT_SECONDS, metavar="SECONDS", help=about)
    return add


def add_settings(parser: argparse.ArgumentParser, variants: Settings | Mapping[str, Settings]) -> None:
    """A flag for each setting. Where a command has several kinds of settings, the help says which have it."""
    named = {"default": variants} if isinstance(variants, Settings) else variants
    owners: dict[str, dict[str, Field[Any]]] = defaultdict(dict)
    for label, settings in named.items():
        for each in fields(settings):
            owners[each.name][label] = each
    groups: dict[str, Any] = {MAIN: parser}
    for name, by_label in owners.items():
        about = next(iter(by_label.values())).metadata
        title = about["group"] or ("more settings" if len(by_label) == len(named) else f"for {', '.join(by_label)}")
        if title not in groups:
            groups[title] = parser.add_argument_group(title)
        defaults: dict[str, dict[str, Any]] = defaultdict(dict)
        for label, each in by_label.items():
            defaults[each.metadata["help"]][label] = getattr(named[label], name)
        text = "; ".join(meaning + _defaults(values, len(defaults) > 1) for meaning, values in defaults.items())
        parsing = _parsing(about["rule"]) | about["parsing"]
        names = flag(name), *parsing.pop("aliases", ())
        groups[title].add_argument(*names, help=text.replace("%", "%%"), default=argparse.SUPPRESS, **parsing)
    parser.set_defaults(setting_names=list(owners))


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    """Those whose flags were typed."""
    return {name: getattr(options, name) for name in options.setting_names if name in options}


def saved_settings(config: Path | None, command: str) -> dict[str, Any]:
    """Those in `--config`, without the fingerprints of that run's data."""
    settings = settings_in(config, command) if config else {}
    if settings is None:
        raise InputError(
            f"{config} does not come from {command}: give the config.json in the folder of one of its runs"
        )
    return {name: value for name, value in settings.items() if not name.endswith("_fingerprint")}


def run_study(study: Study, options: argparse.Namespace) -> None:
    folder = RunFolder(options.out or study.default_folder())
    was_stored = folder.summary.exists()
    summary = complete(study, folder.path)
    with perhaps_edited(folder.summary) if was_stored else nullcontext():
        text = study.describe(summary)
    print(f"{text}\nResults are in {folder.path}")


@contextmanager
def perhaps_edited(summary: Path) -> Iterator[None]:
    """Around the use of a stored summary."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{summary} is damaged ({error!r}): move it away, and it will be written again") from None


def _parsing(rule: Rule) -> dict[str, Any]:
    def parse(text: str) -> Any:
        try:
            return rule.plain(text)
        except (ValueError, ArithmeticError):
            raise argparse.ArgumentTypeError(f"must be {rule.wording}, not {text!r}") from None

    if rule is SWITCH:
        return {"action": argparse.BooleanOptionalAction}
    return {"type": parse, "metavar": rule.metavar, "nargs": None if rule.fewest is None else "*+"[rule.fewest]}


def _defaults(values: dict[str, Any], labelled: bool) -> str:
    """A default of None is explained by the setting's own help."""
    labels: dict[str, list[str]] = defaultdict(list)
    for label, value in values.items():
        labels[_typed(value)].append(label)
    if len(labels) > 1 or labelled:
        return f" ({'; '.join(', '.join(each) + ': ' + value for value, each in labels.items())})"
    return "" if None in values.values() else f" (default: {next(iter(labels))})"


def _typed(value: Any) -> str:
    if isinstance(value, tuple):
        return " ".join(map(_typed, value)) or "none"
    if isinstance(value, bool):
        return "on" if value else "off"
    return "auto" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
