"""bsuite's scores for each seed of an agent, and their means over seeds."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from bsuite import sweep
from bsuite.experiments.summary_analysis import BSUITE_INFO, ave_score_by_tag

from ....support.progress import with_progress
from . import deep_sea
from .bootstrap import Estimate, mean_of
from .runs import AgentRuns, LoggedRun
from .suite import IDS, TAGS, experiment_of, in_suite_order, scored_columns


@dataclass(frozen=True)
class SeedScores:
    """A score is None where bsuite's is NaN. `missing` covers the experiments that any seed of the agent has run."""

    experiments: dict[str, float | None]
    tags: dict[str, float | None]
    missing: list[str]
    unfinished: list[str]

    def is_partial(self, experiment: str) -> bool:
        return any(experiment_of(bsuite_id) == experiment for bsuite_id in self.missing + self.unfinished)


@dataclass(frozen=True)
class Score:
    """The mean over the seeds that have a score, and how many of the runs that it calls for have finished."""

    by_seed: list[float]
    finished: int
    expected: int

    @property
    def estimate(self) -> Estimate | None:
        return mean_of(self.by_seed) if self.by_seed else None

    @property
    def partial(self) -> bool:
        return self.finished < self.expected


@dataclass(frozen=True)
class AgentScores:
    """`experiments` has those with a log. `tags` has all seven."""

    name: str
    seeds: dict[int, SeedScores]
    experiments: dict[str, Score]
    tags: dict[str, Score]

    @property
    def untested(self) -> list[str]:
        return [experiment for experiment in IDS if experiment not in self.experiments]

    @property
    def missing(self) -> list[str]:
        return in_suite_order(bsuite_id for seed in self.seeds.values() for bsuite_id in seed.missing)

    @property
    def unfinished(self) -> list[str]:
        return in_suite_order(bsuite_id for seed in self.seeds.values() for bsuite_id in seed.unfinished)


def score_agents(agents: Sequence[AgentRuns]) -> list[AgentScores]:
    """Agents and seeds with no run on a bsuite id are left out."""
    return [_score_agent(agent) for agent in agents if any(run.published for run in agent.runs)]


def tag_scores(experiments: Mapping[str, float | None]) -> dict[str, float | None]:
    """A tag's score is the mean over those of its experiments that have one."""
    rows = [(str(BSUITE_INFO[name].tags), math.nan if score is None else score) for name, score in experiments.items()]
    by_tag = ave_score_by_tag(pd.DataFrame(rows, columns=["tags", "score"]), None).set_index("tag")["score"]
    return {tag: _finite(by_tag[tag]) for tag in TAGS}


def _is_finished(run: LoggedRun) -> bool:
    """Later rows cannot change a solved Deep Sea's score."""
    return run.episodes >= sweep.EPISODES[run.task] or deep_sea.solving_episode(run) is not None


def _score_agent(agent: AgentRuns) -> AgentScores:
    by_seed: dict[int, dict[str, LoggedRun]] = {}
    for run in agent.runs:
        if run.published:
            by_seed.setdefault(run.seed, {})[run.task] = run
    groups = {run.group for run in agent.runs if run.published}
    tested = [experiment for experiment in IDS if experiment in groups]
    seeds = {
        seed: _score_seed(by_seed[seed], tested) for seed in with_progress(sorted(by_seed), "seed", "scoring seeds")
    }
    finished = [run.group for run in agent.runs if run.published and _is_finished(run)]

    def combine(scores: list[float | None], experiments: list[str]) -> Score:
        expected = len(seeds) * sum(len(IDS[experiment]) for experiment in experiments)
        return Score([score for score in scores if score is not None], sum(map(finished.count, experiments)), expected)

    return AgentScores(
        agent.name,
        seeds,
        {name: combine([seed.experiments.get(name) for seed in seeds.values()], [name]) for name in tested},
        {tag: combine([seed.tags[tag] for seed in seeds.values()], members) for tag, members in TAGS.items()},
    )


def _score_seed(runs: dict[str, LoggedRun], tested: list[str]) -> SeedScores:
    experiments = {}
    for experiment in tested:
        if present := [runs[bsuite_id] for bsuite_id in IDS[experiment] if bsuite_id in runs]:
            experiments[experiment] = _finite(_score_experiment(experiment, present))
    missing = [bsuite_id for experiment in tested for bsuite_id in IDS[experiment] if bsuite_id not in runs]
    unfinished = in_suite_order(bsuite_id for bsuite_id, run in runs.items() if not _is_finished(run))
    return SeedScores(experiments, tag_scores(experiments), missing, unfinished)


def _score_experiment(experiment: str, runs: list[LoggedRun]) -> float:
    if experiment in deep_sea.EXPERIMENTS:
        return deep_sea.score(experiment, runs)
    # The table that bsuite's loader would give: each run's rows in order, with its id and its published settings.
    settings = pd.DataFrame([{"bsuite_id": run.task, **sweep.SETTINGS[run.task]} for run in runs])
    table = settings.loc[settings.index.repeat([len(run.log["episode"]) for run in runs])].reset_index(drop=True)
    for column in ("episode", *scored_columns(experiment)):
        table[column] = np.concatenate([run.log[column] for run in runs])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # short runs give means of no rows, which become None
        return float(BSUITE_INFO[experiment].score(table))


def _finite(score: float) -> float | None:
    return float(score) if math.isfinite(score) else None
