import ast
import shutil
import subprocess
import sys
import zipfile
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "support": set(),
    "samplers": {"support"},
    "envs": {"support"},
    "models": {"samplers", "support"},
    "agents": {"models", "samplers", "support"},
    "experiments": {"agents", "envs", "models", "samplers", "support"},
}
STUDIES = {"rl", "regression", "classification", "inversion"}


def imported_names(path):
    package = ".".join(["ensembayes", *path.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    names = {name for path in (ROOT / package).rglob("*.py") for name in imported_names(path)}
    ours = {name.split(".")[1] for name in names if name.startswith("ensembayes.")}
    assert package in ours
    assert ours - {package} <= MAY_IMPORT[package]


def test_no_imports_form_a_circle():
    """Those inside functions and under TYPE_CHECKING count too."""
    paths = {
        ".".join(["ensembayes", *path.relative_to(ROOT).with_suffix("").parts]).removesuffix(".__init__"): path
        for package in MAY_IMPORT
        for path in (ROOT / package).rglob("*.py")
    }
    imports = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imported_names(path)} & paths.keys()
        for module, path in paths.items()
    }
    assert "ensembayes.support.errors" in imports["ensembayes.experiments.cli"]
    TopologicalSorter(imports).prepare()  # its error lists the circle


def test_no_study_imports_another():
    for study in STUDIES:
        names = {name for path in (ROOT / "experiments" / study).rglob("*.py") for name in imported_names(path)}
        assert {name.split(".")[2] for name in names if name.startswith("ensembayes.experiments.")} & STUDIES <= {study}


def test_a_class_name_means_one_thing():
    trees = (ast.parse(path.read_bytes()) for package in MAY_IMPORT for path in (ROOT / package).rglob("*.py"))
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import ensembayes.support.state, ensembayes.support.devices", {"torch", "numba"}),
        ("import ensembayes.samplers, ensembayes.experiments.classification.study", {"bsuite", "pandas", "matplotlib"}),
        (
            "from ensembayes.experiments.cli import main; main(['train', '--help'])",
            {"torch", "numba", "bsuite", "scipy", "PIL"},
        ),
    ],
)
def test_heavy_packages_load_only_when_needed(tmp_path, code, unwanted):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    loaded = set(result.stdout.splitlines()[-1].split())
    assert "ensembayes" in loaded
    assert not loaded & unwanted


@pytest.mark.slow
def test_the_wheel_holds_every_source_file(tmp_path):
    for package in MAY_IMPORT:
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    paths = [*tmp_path.rglob("*.py"), *tmp_path.rglob("*.jinja")]
    sources = {f"ensembayes/{path.relative_to(tmp_path).as_posix()}" for path in paths}
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, tmp_path)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(build, cwd=tmp_path, capture_output=True, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == sources | {f"ensembayes/{package}/py.typed" for package in MAY_IMPORT}
