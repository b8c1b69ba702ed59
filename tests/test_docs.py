"""The manual's snippets run as printed: each page's in order, in one namespace and an empty folder.

A comment on the line above a block changes that:

    <!-- file: NAME -->          the block is saved under that name
    <!-- not run: REASON -->     the block is only compiled, or its commands parsed
"""

import argparse
import json
import math
import re
import shlex
import sys
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
import torch

from ensembayes.experiments import cli
from ensembayes.support import FolderError

ROOT = Path(__file__).parents[1]
PATHS = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = {path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8") for path in PATHS}
PUBLIC_PACKAGES = "agents", "envs", "experiments", "experiments.regression", "models", "samplers", "support"
BLOCK = re.compile(r"^(?:<!-- (file|not run): ([^\n]+) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    mark: str | None
    note: str | None
    language: str
    text: str
    line: int

    def compiled(self, page):
        """With the page's own line numbers, for tracebacks."""
        return compile("\n" * self.line + self.text, str(ROOT / page), "exec")

    def commands(self):
        lines = self.text.replace("\\\n", " ").splitlines()
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def blocks(page):
    text = PAGES[page]
    return [Block(*match.groups(), text.count("\n", 0, match.start(4))) for match in BLOCK.finditer(text)]


def runs(block):
    return block.mark is None and block.language in ("python", "sh")


def summary_of(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def check_readme(lower, upper, **_):
    assert 0.5 < lower < 2 < upper < 3.5
    assert "bootdqn-prior" in Path("runs/catch/report.html").read_text(encoding="utf-8")


def check_sweep_tutorial(summary, logs, printed, **_):
    assert summary["solved_at"] < 200
    assert set(logs["agent_name"]) == {"smc-dqn", "bootdqn-prior"}
    assert len(re.findall(r"^deep_sea +1\.000 .* partial$", printed, re.MULTILINE)) == 2
    assert f"{(21 + 1) * 2 * 2} runs" in printed
    assert Path("runs/sea/report.html").exists()


def check_agent_tutorial(summary, q_values, returns, **_):
    assert summary["solved_at"] <= 40
    assert q_values.shape == (20, 2)
    np.testing.assert_allclose(returns, 0.99)


def check_own_agent_tutorial(printed, **_):
    folders = {path.name: sorted(path.glob("seed*/*/")) for path in Path("runs/lake").iterdir() if path.is_dir()}
    report = Path("runs/lake/report.html").read_text(encoding="utf-8")
    for agent in "mine-Table_optimism=0", "mine-Table_optimism=1", "dqn", "smc-dqn":
        assert [summary_of(folder)["steps"] for folder in folders[agent]] == [300, 300]
        assert np.loadtxt(folders[agent][0] / "evaluations.tsv", skiprows=1)[:, 0].tolist() == [100, 200, 300]
        assert agent in printed
        assert agent in report
    assert "mine:Table on FrozenLake-v1, over 100 episodes" in printed


def check_posterior_tutorial(lower, upper, result, x, y, **_):
    assert lower[0] < math.sin(1) < upper[0]
    assert upper[1] - lower[1] > 1.5 * (upper[0] - lower[0])
    exact = torch.distributions.MultivariateNormal(torch.zeros(len(x)), x @ x.T + 0.3**2 * torch.eye(len(x)))
    assert result.log_evidence == pytest.approx(exact.log_prob(y[:, 0]).item(), abs=0.3)


def check_training(**_):
    summary = summary_of("runs/catch")
    assert (summary["episodes"], summary["resumed_from_step"]) == (60, 30 * 9)


def check_environments(**_):
    (folder,) = Path("runs").iterdir()
    assert summary_of(folder)["episodes"] == 5


def check_smc_dqn(agent, **_):
    metrics = agent.metrics()
    assert metrics["smc/target_lambda_covered"] == 1
    assert agent.state_dict()["kernel"]["steps"] == 2 * 5 * metrics["smc/stages"]


def check_sweeps(printed, **_):
    assert "3 runs" in printed


def check_samplers(posterior, **_):
    assert posterior["sigma"].shape == (4 * 14,)
    assert posterior["sigma"].min() > 0


def check_regression(forecast, **_):
    prices = np.loadtxt("houses.csv", delimiter=",", skiprows=1, usecols=2)
    assert ((forecast.lower < prices) & (prices < forecast.upper)).all()
    np.testing.assert_allclose(forecast.mean, prices, rtol=0.1)


def check_classification(printed, classes, **_):
    assert classes == ["apple", "plum"]
    assert re.findall(r"^(apple|plum) ", printed, re.MULTILINE) == ["apple", "plum"]


def check_kitchen_sinks(mean, x, **_):
    assert (mean[:, 0] - x.sin()).abs().mean() < 0.05


def check_seismic(**_):
    summary = summary_of("runs/line")
    assert summary["converged"]
    assert np.shape(summary["depth_mean"]) == (3, 4)


def check_contributing(result, parser, **_):
    assert abs(result.mean.item() - 1) < 0.15
    assert summary_of("runs/still")["episodes"] == 3
    (folder,) = Path("runs").glob("coin_*")
    assert 0.6 < summary_of(folder)["heads"] < 0.8
    assert len((folder / "flips.csv").read_text().splitlines()) == 1 + 500
    options = parser.parse_args(["coin", "--flips", "9", "--out", str(folder)])
    with pytest.raises(FolderError, match="flips"):
        options.run(options)


CHECKS = {
    "CONTRIBUTING.md": check_contributing,
    "README.md": check_readme,
    "docs/tutorials/sweep.md": check_sweep_tutorial,
    "docs/tutorials/agent.md": check_agent_tutorial,
    "docs/tutorials/own-agent.md": check_own_agent_tutorial,
    "docs/tutorials/posterior.md": check_posterior_tutorial,
    "docs/guides/training.md": check_training,
    "docs/guides/environments.md": check_environments,
    "docs/guides/sweeps.md": check_sweeps,
    "docs/guides/smc-dqn.md": check_smc_dqn,
    "docs/guides/samplers.md": check_samplers,
    "docs/guides/regression.md": check_regression,
    "docs/guides/classification.md": check_classification,
    "docs/guides/kitchen-sinks.md": check_kitchen_sinks,
    "docs/guides/seismic.md": check_seismic,
}
SLOW = "README.md", "docs/tutorials/", "docs/guides/classification.md", "docs/guides/regression.md"
RUNNABLE = [page for page in PAGES if page in CHECKS or any(map(runs, blocks(page)))]


@pytest.fixture
def new_process(tmp_path, monkeypatch):
    """An empty folder, and no trace afterwards of what the snippets seeded, imported from it or registered."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    registered = set(gymnasium.registry)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield
    for name in set(gymnasium.registry) - registered:
        if not name.startswith(("MiniGrid", "BabyAI", "MinAtar")):  # which register only when first imported
            del gymnasium.registry[name]
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.usefixtures("new_process", "warm_workers")
@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=[pytest.mark.slow] if page.startswith(SLOW) else []) for page in RUNNABLE]
)
def test_the_snippets_run_as_printed(page, capsys):
    names = {"__name__": "__main__"}
    for block in blocks(page):
        if block.mark == "file":
            Path(block.note).write_text(block.text, encoding="utf-8")
        elif runs(block) and block.language == "python":
            exec(block.compiled(page), names)
        elif runs(block):
            for program, *arguments in block.commands():
                assert program == "ensembayes", "mark the block as not run"
                assert cli.main(arguments) == 0
    if page in CHECKS:
        CHECKS[page](**names, printed=capsys.readouterr().out)


@pytest.mark.parametrize("page", [page for page in PAGES if not all(map(runs, blocks(page)))])
def test_the_snippets_that_cannot_run_are_well_formed(page):
    for block in blocks(page):
        assert block.language in ("python", "sh", "text") or block.mark == "file"
        if block.language == "python":
            block.compiled(page)
        elif block.language == "sh":
            for words in block.commands():
                if "ensembayes" in words:
                    arguments = [re.sub(r"\$\w+", "0", word) for word in words[words.index("ensembayes") + 1 :]]
                    cli.build_parser().parse_args(arguments)
                elif words[0] == "make":
                    assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()


def flags_of(parser):
    for action in parser._actions:
        yield from action.option_strings
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from flags_of(command)


def test_every_flag_that_is_named_exists():
    """Those of other programs stay in fenced blocks, or follow a benchmark's name."""
    benchmarks = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "benchmarks").glob("*.py"))
    known = {*flags_of(cli.build_parser()), *re.findall(r'"(--[\w-]+)"', benchmarks)}
    for page in PAGES.keys() - {"CHANGELOG.md"}:  # which names those that are gone
        text = PAGES[page]
        assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", BLOCK.sub("", text))) <= known, page


def test_every_path_that_is_named_exists():
    folders = "agents|benchmarks|docs|envs|examples|experiments|models|samplers|support|tests"
    for page, text in PAGES.items():
        for path in re.findall(rf"(?<=[` ])(?:{folders})/[\w/.]*(?=[` ])", text):
            assert (ROOT / path).exists(), f"{page} names {path}"


@pytest.mark.parametrize("page", ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"])
def test_links_from_outside_the_site_lead_somewhere(page):
    """MkDocs checks the others."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", PAGES[page])):
        assert (ROOT / path).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[path or page], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("package", PUBLIC_PACKAGES)
def test_every_public_name_is_in_the_reference(package):
    listed = PAGES[f"docs/reference/api/{package.partition('.')[0]}.md"].splitlines()
    names = import_module(f"ensembayes.{package}").__all__
    assert [name for name in names if f"::: ensembayes.{package}.{name}" not in listed] == []
