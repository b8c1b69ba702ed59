"""What a CPU can tell about many runs of catch as one program: how time grows with their number, and a step's work.

From the work it estimates an H100's speed. That is arithmetic on the assumptions below, and no measurement.
"""

import argparse
import os
import statistics
import time
from unittest import mock

os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads

import torch
from device_runs import advance, program_of, run_spec
from timing import summarise
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ensembayes.agents import BootDQNConfig
from ensembayes.samplers.cuda_graph import Captured

TINY = {"ensemble_size": 2, "hidden_sizes": (8,), "batch_size": 8}
# Assumed for an H100: a kernel in a graph, 60% of its 3.35 TB/s, and a quarter of its 67 TFLOPS in float32.
KERNEL_SECONDS, BYTES_A_SECOND, FLOPS = 2e-6, 2e12, 17e12

_NO_KERNEL = "empty", "new_empty", "_unsafe_view", "scalar_tensor"
_READS_PART = "index", "gather", "index_select"
_WRITES_PART = "index_put_", "scatter_", "scatter_add_", "index_add_"
_ONLY_WRITES = "copy_", "zero_", "fill_", "zeros_like", "ones_like", "full_like", "new_zeros"


class Work(TorchDispatchMode):
    """The bytes and floating-point operations of each operation that would launch a kernel."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[tuple[int, int]] = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result, name = operation(*args, **(kwargs or {})), operation.overloadpacket.__name__
        if not (operation.is_view or name.startswith(_NO_KERNEL)):
            touched = [args, result]
            if name in _READS_PART:
                touched = [args[1:], result, result]
            elif name in _WRITES_PART:
                touched = [args[1:], args[-1]]
            elif name in _ONLY_WRITES:
                touched = [args[1:], result]
            flops = 2 * result.numel() * args[-1].shape[-2] if name in ("bmm", "mm", "baddbmm") else 0
            self.kernels.append((sum(map(_bytes, tree_leaves(touched))), flops))
        return result


def _bytes(value: object) -> int:
    """A broadcast tensor counts once."""
    return min(value.nbytes, value.untyped_storage().nbytes()) if isinstance(value, torch.Tensor) else 0


def whole_runs(config, runs: int, steps: int) -> tuple[float, float]:
    """Their processor seconds, and those outside the steps and updates, which a GPU would leave to the host."""

    def launch(_, work) -> None:
        start = time.process_time()
        work()
        launched.append(time.process_time() - start)

    launched, specs = [], [run_spec(config, "catch/0", seed, "cpu", steps) for seed in range(runs)]
    with program_of(specs) as program, mock.patch.object(Captured, "__call__", launch):
        start = time.process_time()
        advance(program, steps)
        seconds = time.process_time() - start
    return seconds, seconds - sum(launched)


def time_growth(options: argparse.Namespace) -> float:
    """Returns the host's seconds for a step of one more run."""
    (few, many), config = options.compare, BootDQNConfig(**TINY)
    print(f"| Agent | {few} runs, s | {many} runs, s | Times as long | The host's µs for a run's step |")
    print("|---|--:|--:|--:|--:|")
    whole_runs(config, 1, min(options.steps, 300))  # loads the host's kernels
    rounds = [[whole_runs(config, runs, options.steps) for runs in (few, many)] for _ in range(options.rounds)]
    cells = zip(*((small[0], large[0], large[0] / small[0]) for small, large in rounds), strict=True)
    host = statistics.median(large[1] - small[1] for small, large in rounds) / (many - few) / options.steps
    print(f"| BootDQN+prior | {' | '.join(summarise(list(each), 2) for each in cells)} | {host * 1e6:.1f} |")
    return host


def count_work(options: argparse.Namespace, host: float) -> None:
    """At the default sizes. A few runs are counted, and their bytes and operations scaled to all."""
    counted, runs, seconds = options.compare[0], options.runs, 0.0
    print(f"\n| {runs} runs | Part | Kernels | MB | MFLOP | Estimated µs |\n|---|---|--:|--:|--:|--:|")
    specs = [run_spec(BootDQNConfig(), "catch/0", seed, "cpu", options.steps) for seed in range(counted)]
    with program_of(specs) as program:
        advance(program, options.steps)
        for part in program.step, program.learner.update:
            with Work() as work:
                part()
            sizes, flops = torch.tensor(work.kernels, dtype=torch.float64).T * runs / counted
            times = KERNEL_SECONDS + (sizes / BYTES_A_SECOND).maximum(flops / FLOPS)
            seconds += float(times.sum())
            cells = len(sizes), sizes.sum() / 1e6, flops.sum() / 1e6, times.sum() * 1e6
            print(f"| BootDQN+prior | {part.__name__} | {' | '.join(f'{each:,.0f}' for each in cells)} |")
    alone, with_host = runs / seconds, runs / (seconds + runs * host)
    print(f"\nBootDQN+prior, estimated for an H100: {alone:,.0f} steps/s, or {with_host:,.0f} with the host's work")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compare", type=int, nargs=2, default=[4, 64], help="numbers of runs with tiny networks")
    parser.add_argument("--steps", type=int, default=2000, help="in each run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--runs", type=int, default=512, help="for the estimate")
    arguments = parser.parse_args()
    count_work(arguments, time_growth(arguments))
