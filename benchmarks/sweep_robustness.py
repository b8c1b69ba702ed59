"""Kill a sweep at random moments and compare its CSVs with an undisturbed one's; time one worker against two."""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# One sweep for each agent, of as many runs as workers, so that every kill finds all its runs unfinished.
KILLED = "catch_noise/0 deep_sea_stochastic/0 --checkpoint-every 0.5"
KILLED_EPISODES = {"bootdqn-prior": 14_000, "smc-dqn": 6_000}
TIMED = "catch/0 catch/1 catch/2 catch/3 --agents bootdqn-prior --episodes 6000"


def start(flags: str, out: Path, workers: int = 2) -> subprocess.Popen[bytes]:
    command = [
        sys.executable,
        "-m",
        "ensembayes.experiments",
        "sweep",
        "--preset=tabular",
        *flags.split(),
        f"--workers={workers}",
    ]
    quiet = subprocess.DEVNULL
    return subprocess.Popen([*command, f"--out={out}"], stdout=quiet, stderr=quiet, start_new_session=True)


def finish(flags: str, out: Path, workers: int = 2) -> dict[Path, bytes]:
    if start(flags, out, workers).wait():
        raise SystemExit("the sweep failed")
    return {path.relative_to(out): path.read_bytes() for path in out.rglob("*.csv")}


def kills(scratch: Path) -> None:
    for agent, episodes in KILLED_EPISODES.items():
        print(agent, flush=True)
        kill_twenty_times(f"{KILLED} --agents {agent} --episodes {episodes}", scratch / agent)


def kill_twenty_times(flags: str, scratch: Path) -> None:
    """The kills alternate between the whole process group and the parent alone."""
    rng, expected = random.Random(0), finish(flags, scratch / "undisturbed")
    for count in range(1, 21):
        sweep = start(flags, scratch / "killed")
        time.sleep(rng.uniform(1, 10))
        if sweep.poll() is not None:
            raise SystemExit(f"the sweep ended with status {sweep.returncode} before kill {count}")
        (os.killpg if count % 2 else os.kill)(sweep.pid, signal.SIGKILL)
        sweep.wait()
        checkpoints = len(list((scratch / "killed").rglob("checkpoint.safetensors")))
        print(f"kill {count}: {checkpoints} runs have a checkpoint", flush=True)
    if finish(flags, scratch / "killed") != expected:
        raise SystemExit("the CSVs differ")
    print(f"All {len(expected)} CSVs are identical.", flush=True)


def workers(scratch: Path) -> None:
    seconds = []
    for count in 1, 2:
        began = time.perf_counter()
        finish(TIMED, scratch / str(count), count)
        seconds.append(time.perf_counter() - began)
        print(f"{count} workers: {seconds[-1]:.1f} s", flush=True)
    print(f"Two workers give {seconds[0] / seconds[1]:.2f} times the throughput of one.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["kills", "workers"])
    with tempfile.TemporaryDirectory() as folder:
        {"kills": kills, "workers": workers}[parser.parse_args().check](Path(folder))
