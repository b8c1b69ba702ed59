import subprocess
import sys
import time

import pytest


@pytest.fixture
def wait_for():
    def wait(condition):
        """The deadline only keeps a fault from hanging the tests."""
        deadline = time.monotonic() + 180
        while not (result := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return result

    return wait


@pytest.fixture
def launch(tmp_path):
    """Starts `python -m MODULE FLAGS` in the test's folder, and kills it at the end of the test."""
    processes = []

    def start(flags, module="ensembayes.experiments", **options):
        command = [sys.executable, "-m", module, *flags.split()]
        processes.append(subprocess.Popen(command, **{"cwd": tmp_path, "text": True} | options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
