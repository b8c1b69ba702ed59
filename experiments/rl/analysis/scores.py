"""bsuite's scores for each seed of an agent, and their means over seeds."""

import math
import statistics
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from bsuite import sweep
from bsuite.experiments.summary_analysis import BSUITE_INFO, ave_score_by_tag

from ....envs.bsuite.settings import IDS, experiment_of
from ....support.progress import with_progress
from . import deep_sea
from .bootstrap import Estimate, mean_of
from .runs import AgentRuns, LoggedRun
from .suite import TAGS, in_suite_order, scored_columns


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
    """`experiments` has those with a log. `tags` has all seven. `pixels` are those of its MNIST runs, if any."""

    name: str
    seeds: dict[int, SeedScores]
    experiments: dict[str, Score]
    tags: dict[str, Score]
    pixels: str | None

    @property
    def scored(self) -> list[str]:
        return [name for name, score in self.experiments.items() if score.by_seed]

    @property
    def mean(self) -> float | None:
        """Over the experiments that have a score."""
        means = [statistics.fmean(self.experiments[name].by_seed) for name in self.scored]
        return statistics.fmean(means) if means else None

    @property
    def ids_run(self) -> int:
        """How many ids have a log in any seed."""
        never = set.intersection(*(set(seed.missing) for seed in self.seeds.values()))
        return sum(bsuite_id not in never for name in self.experiments for bsuite_id in IDS[name])

    @property
    def untested(self) -> list[str]:
        return [experiment for experiment in IDS if experiment not in self.experiments]

    @property
    def missing(self) -> list[str]:
        return in_suite_order(bsuite_id for seed in self.seeds.values() for bsuite_id in seed.missing)

    @property
    def unfinished(self) -> list[str]:
        return in_suite_order(bsuite_id for seed in self.seeds.values() for bsuite_id in seed.unfinished)

    def without(self, left_out: Collection[str]) -> "AgentScores":
        """With no part for those experiments in any tag or mean."""
        kept = {name: score for name, score in self.experiments.items() if name not in left_out}
        return replace(self, experiments=kept, tags=_tags(self.seeds, kept, left_out))


def score_agents(agents: Sequence[AgentRuns]) -> list[AgentScores]:
    """Agents and seeds with no run on a bsuite id are left out."""
    return [_score_agent(agent) for agent in agents if any(run.published for run in agent.runs)]


def tag_scores(experiments: Mapping[str, float | None]) -> dict[str, float | None]:
    """A tag's score is the mean over those of its experiments that have one."""
    if not experiments:
        return dict.fromkeys(TAGS)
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
    experiments = {
        name: _combined([seed.experiments.get(name) for seed in seeds.values()], finished.count(name), [name])
        for name in tested
    }
    return AgentScores(agent.name, seeds, experiments, _tags(seeds, experiments), agent.pixels)


def _tags(
    seeds: dict[int, SeedScores], experiments: dict[str, Score], left_out: Collection[str] = ()
) -> dict[str, Score]:
    by_seed = [tag_scores({name: seed.experiments.get(name) for name in experiments}) for seed in seeds.values()]
    tags = {}
    for tag, members in TAGS.items():
        finished = sum(experiments[name].finished for name in members if name in experiments)
        tags[tag] = _combined([seed[tag] for seed in by_seed], finished, set(members).difference(left_out))
    return tags


def _combined(by_seed: list[float | None], finished: int, experiments: Collection[str]) -> Score:
    expected = len(by_seed) * sum(len(IDS[name]) for name in experiments)
    return Score([score for score in by_seed if score is not None], finished, expected)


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
