"""Run the CUDA tests, and time the agents and the CNNs on a GPU. It prints one table, within eight minutes.

Each row is a process with a share of the time, so one that fails or hangs costs only its own figures, and makes the
exit status 1. The tests need the `dev` extra, and the rivals in JAX the `bench` extra. To rehearse on a CPU:

    python benchmarks/gpu.py --device cpu --runs 4 --width 0.1 --batch-size 4 --batches 3
"""

import argparse
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress

os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads

# Each row's share of the time that is left, so later ones get what earlier ones save.
SHARES = {"bsuite": 2, "scan": 3, "bootdqn": 7, "uncompiled": 4, "smc": 7, "paper": 6, "single": 9, "classify": 5}
SHARES |= {"cnn": 2, "tests": 10, "sweep": 50}
RIVALS = {"bootdqn": {"bsuite": "bsuite's agent", "scan": "the scan"}, "uncompiled": {"scan": "the scan"}}


def figures_of(row: str, options: argparse.Namespace, seconds: float) -> dict[str, tuple[float | None, str]]:
    from gpu_rows import work

    context, figures, deadline = multiprocessing.get_context("spawn"), {}, time.time() + seconds
    pipe, rows_end = context.Pipe(duplex=False)
    process = context.Process(target=work, args=(row, options, deadline, rows_end))
    process.start()
    rows_end.close()
    try:
        while pipe.poll(max(0, deadline - time.time())):
            measure, *figures[measure] = pipe.recv()
        figures[row] = None, f"failed: out of time after {seconds:.0f} s"
    except EOFError:
        process.join(max(0, deadline - time.time()))
        if process.exitcode:
            figures.setdefault(row, (None, f"failed: exit status {process.exitcode}"))
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
    return figures


def table(results: dict[str, dict[str, tuple[float | None, str]]]) -> str:
    first = {row: next((value for value, _ in figures.values()), None) for row, figures in results.items()}
    lines = ["| Measure | Figure | Remarks |", "|---|--:|---|"]
    for row, figures in results.items():
        for measure, (value, remark) in figures.items():
            rivals = RIVALS.get(row, {}).items() if value else ()
            remarks = [f"{value / first[other]:,.2f} times {name}" for other, name in rivals if first.get(other)]
            text = " ".join("; ".join(filter(None, [*remarks, remark])).replace("|", "/").split())
            lines.append(f"| {measure} | {'' if value is None else f'{value:,.1f}'} | {text[:200]} |")
    return "\n".join(lines)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--device", default="cuda")
    add("--rows", nargs="+", choices=SHARES, default=list(SHARES)[:-1], help="all but the sweep by default")
    add("--seconds", type=float, default=465, help="for all rows together")
    add("--runs", type=int, default=512, help="of catch")
    add("--warm-up", type=int, default=1100, help="untimed steps, by which updates have their usual period")
    add("--turn", type=float, default=5, help="the seconds for which catch is timed")
    add("--sweep", type=str.split, default="all", help="its targets and further flags")
    add("--tests", nargs="+", default=["tests"], help="files or folders")
    add("--models", nargs="+", help="presets of classify (default: all the CNNs)")
    add("--width", type=float, default=1, help="of the CNNs")
    add("--batch-size", type=int, help="in place of each CNN's own")
    add("--batches", type=int, default=20, help="in each of a CNN's two epochs")
    return parser


if __name__ == "__main__":
    parser, results, start = build_parser(), {}, time.monotonic()
    options = parser.parse_args()

    import torch

    from ensembayes.support.devices import check_device

    try:
        on_gpu = check_device(options.device).type == "cuda"
    except ValueError as error:
        parser.error(str(error))
    print(f"{torch.cuda.get_device_name(options.device) if on_gpu else 'A rehearsal on a CPU'}, {torch.__version__}\n")
    try:
        for index, row in enumerate(options.rows):
            share = SHARES[row] / sum(SHARES[each] for each in options.rows[index:])
            results[row] = figures_of(row, options, share * max(0, start + options.seconds - time.monotonic()))
            print(f"{row} ended at {time.monotonic() - start:.0f} s: {results[row]}", file=sys.stderr)
    finally:
        print(table(results))
    if any(remark.startswith("failed") for figures in results.values() for _, remark in figures.values()):
        sys.exit(1)
