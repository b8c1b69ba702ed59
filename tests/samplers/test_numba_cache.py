import importlib
import os
import platform
import subprocess
import sys

import numba
import pytest

from ensembayes.samplers import numba_cache
from ensembayes.support import PerformanceWarning

HEADER = "from ensembayes.samplers.backend import compiled\n"
SOURCES = {
    "__init__.py": "",
    "constants.py": "OFFSET = 1\n",
    "unrelated.py": "",
    "parts/__init__.py": "",
    "parts/callee.py": HEADER + "from ..constants import (\n    OFFSET,\n)\n@compiled\ndef inner(): return OFFSET\n",
    "caller.py": HEADER + "from .parts import callee\n@compiled\ndef outer(): return 10 * callee.inner()\n",
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    folder = tmp_path / "tiny_kernels"
    (folder / "parts").mkdir(parents=True)
    for name, source in SOURCES.items():
        (folder / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    numba_cache._warn_of_no_cache.cache_clear()
    return folder


def run():
    """As a new process would. Gives the result, and whether it came from the cache."""
    try:
        kernel = importlib.import_module("tiny_kernels.caller").outer
        return kernel(), bool(kernel.stats.cache_hits)
    finally:
        for name in [name for name in sys.modules if name.startswith("tiny_kernels")]:
            del sys.modules[name]


def test_only_an_edit_that_a_kernel_can_reach_replaces_its_file(package):
    assert run() == (10, False)
    (package / "unrelated.py").write_text("OFFSET = 5\n")
    assert run() == (10, True)
    (package / "constants.py").write_text("OFFSET = 2\n")
    assert run() == (20, False)
    (package / "parts/callee.py").write_text("\n" + SOURCES["parts/callee.py"].replace("return", "return 1 +"))
    assert [run(), run()] == [(30, False), (30, True)]
    assert len(list(package.rglob("*.nbc"))) == 2  # one for each kernel


@pytest.mark.parametrize("kind", ["*.nbc", "*.nbi"])
def test_a_cut_file_is_compiled_again(package, kind):
    run()
    for file in package.rglob(kind):
        file.write_bytes(file.read_bytes()[:100])
    assert [run(), run()] == [(10, False), (10, True)]


def test_kernels_run_where_no_folder_can_be_made(package, monkeypatch):
    for folder in package, package / "parts":
        (folder / "__pycache__").touch()
    for variable in "HOME", "XDG_CACHE_HOME":
        monkeypatch.setenv(variable, str(package / "unrelated.py"))
    with pytest.warns(PerformanceWarning, match="NUMBA_CACHE_DIR") as shown:
        assert run() == (10, False)
    assert len(shown) == 1


def test_kernels_run_when_the_disk_is_full(package, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(numba_cache.IndexDataCacheFile, "save", full)
    with pytest.warns(PerformanceWarning):
        assert run() == (10, False)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 feature")
def test_the_simd_width_is_that_of_numbas_target_whatever_the_host():
    from ensembayes.samplers.simd_tiles import LANES

    # The width that this process lacks. Nothing is run for a target that the host may not have.
    features, lanes = ("", 8) if LANES == 16 else ("+avx512f", 16)
    script = "import os; from ensembayes.samplers.simd_tiles import LANES; os._exit(LANES)"
    variables = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    assert subprocess.run([sys.executable, "-c", script], env=variables).returncode == lanes
