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
KILLED_EPISODES = {"bootdqn-prior": 80_000, "smc-dqn": 70_000}  # a fast machine must not finish before the last kill
TIMED = "catch/0 catch/1 catch/2 catch/3 --agents bootdqn-prior"
TIMED_EPISODES = 6000
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def command(flags: str, out: Path, workers: int = 2) -> list[str]:
    sweep = f"-m ensembayes.experiments sweep {flags} --workers={workers}"
    return [sys.executable, *sweep.split(), f"--out={out}"]


def finish(flags: str, out: Path, workers: int = 2) -> dict[Path, bytes]:
    if subprocess.run(command(flags, out, workers), **QUIET).returncode:
        raise SystemExit("the sweep failed")
    return {path.relative_to(out): path.read_bytes() for path in out.rglob("*.csv")}


def kills(scratch: Path, options: argparse.Namespace) -> None:
    for agent, episodes in KILLED_EPISODES.items():
        print(agent, flush=True)
        kill_and_compare(
            f"{KILLED} --agents {agent} --episodes {options.episodes or episodes}", scratch / agent, options
        )


def kill_and_compare(flags: str, scratch: Path, options: argparse.Namespace) -> None:
    """The kills alternate between the whole process group and the parent alone."""
    rng, expected = random.Random(0), finish(flags, scratch / "undisturbed")
    for count in range(1, options.kills + 1):
        sweep = subprocess.Popen(command(flags, scratch / "killed"), start_new_session=True, **QUIET)
        time.sleep(rng.uniform(options.within / 10, options.within))
        if sweep.poll() is not None:
            raise SystemExit(f"the sweep ended with status {sweep.returncode} before kill {count}")
        (os.killpg if count % 2 else os.kill)(sweep.pid, signal.SIGKILL)
        sweep.wait()
        checkpoints = len(list((scratch / "killed").rglob("checkpoint.safetensors")))
        print(f"kill {count}: {checkpoints} runs have a checkpoint", flush=True)
    if finish(flags, scratch / "killed") != expected:
        raise SystemExit("the CSVs differ")
    print(f"All {len(expected)} CSVs are identical.", flush=True)


def workers(scratch: Path, options: argparse.Namespace) -> None:
    seconds = []
    for count in 1, 2:
        began = time.perf_counter()
        finish(f"{TIMED} --episodes {options.episodes or TIMED_EPISODES}", scratch / str(count), count)
        seconds.append(time.perf_counter() - began)
        print(f"{count} workers: {seconds[-1]:.1f} s", flush=True)
    print(f"Two workers give {seconds[0] / seconds[1]:.2f} times the throughput of one.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["kills", "workers"])
    parser.add_argument("--episodes", type=int, help="in each run")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--within", type=float, default=10, metavar="SECONDS", help="the longest wait before a kill")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"kills": kills, "workers": workers}[arguments.check](Path(folder), arguments)
