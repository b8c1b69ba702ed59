"""`ensembayes score`: bsuite's scores for the logs in a folder."""

import argparse
from pathlib import Path
from typing import Any

from ....support.errors import DataWarning, InputError, warn
from ...runner.flags import add_command


def add_to(commands: Any) -> None:
    about = (
        "Give bsuite's experiment and tag scores, with 95% intervals over seeds. Scores that rest on "
        "missing or unfinished runs are marked as partial."
    )
    parser = add_command(commands, "score DIR", run, "give bsuite's scores for a folder of logs", about)
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a sweep or any folder in it, runs of train, or bsuite's own CSV logs")
    add("--json", action="store_true", help="print JSON in place of the table")


def run(options: argparse.Namespace) -> None:
    # These load slowly, and `--help` needs none of them.
    from ..analysis.discovery import find_agents

    agents = find_agents([options.folder])
    others = sorted({run.task for agent in agents for run in agent.runs if not run.published})
    if not any(run.published for agent in agents for run in agent.runs):
        raise InputError(f"only bsuite's ids have a score, and {others[0]} is not one: use ensembayes report")
    if others:
        warn(DataWarning, f"only bsuite's ids have a score, so these are left out: {'; '.join(others)}")

    from ..analysis.score_formats import as_json, as_text
    from ..analysis.scores import score_agents

    scores = score_agents(agents)
    print(as_json(scores) if options.json else as_text(scores))
