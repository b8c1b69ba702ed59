"""The kernels and bytes of one step of BootDQN+prior, for many runs of catch. It needs no GPU.

The compiler's kernels are those that Inductor schedules for Triton. A kernel's bytes are
those that it reads and writes. Triton's are counted from their arguments, without the scratch.
"""

import argparse
import math
from collections import Counter
from contextlib import suppress
from unittest import mock

import torch
from device_runs import program_of, run_spec
from torch._dynamo.exc import BackendCompilerFailed
from torch._inductor import config
from torch._inductor.dependencies import Dep, MemoryDep
from torch._inductor.exc import InductorError
from torch._inductor.scheduler import NopKernelSchedulerNode
from torch._inductor.virtualized import V

from ensembayes.agents import BootDQNConfig
from ensembayes.models.mlp import triton_network
from ensembayes.samplers.cuda_graph import OPTIONS


class Counted(Exception):
    """No code need be built."""


def bytes_of(access: Dep) -> int:
    """A gather or a scatter touches only as many entries as it has indices."""
    if not isinstance(access, MemoryDep):
        return 0
    return min(access.numbytes_hint(), math.prod(access.size) * V.graph.get_dtype(access.name).itemsize)


def count(runs: int, device: str) -> tuple[Counter, Counter]:
    def scheduled(nodes: list) -> list:
        for node in nodes:
            operator = str(getattr(node.node, "op_overload", ""))
            if operator.startswith("ensembayes"):
                note("Triton", triton_bytes(operator, [each.get_size() for each in node.node.inputs]))
            elif not isinstance(node, NopKernelSchedulerNode) and "MultiOutput" not in type(node.node).__name__:
                note("Compiler", sum(map(bytes_of, node.read_writes.reads | node.read_writes.writes)))
        raise Counted

    def note(kind: str, size: float) -> None:
        kernels[kind] += 1
        sizes[kind] += size

    def triton_bytes(operator: str, shapes: list) -> float:
        (*_, total), data = shapes[0], sum(math.prod(shape) for shape in shapes[1:] if shape != shapes[0])
        if "fit" in operator:  # the weights and two moments are read and written, and now and then the targets
            return 4 * (data + math.prod(shapes[0]) * (6 + 1 / settings.target_update_period))
        rows_read = min(math.prod(shapes[1][1:]), program.learner.size) if len(shapes) > 2 else program.learner.size
        skipped = (program.learner.size - rows_read) * settings.hidden_sizes[0]
        return 4 * (data + math.prod(shapes[0][:2]) * (total - skipped))

    kernels, sizes, settings = Counter(), Counter(), BootDQNConfig()
    specs = [run_spec(settings, "catch/0", seed, device, 1) for seed in range(runs)]
    with program_of(specs) as program, mock.patch.object(triton_network, "_DEVICE", torch.device(device).type):
        plain = program.learner._network
        program.learner._network = triton_network.TritonMLP(plain.sizes, plain.gains, plain.negative_slope, True)
        counting = config.patch(_post_fusion_custom_pass=scheduled, cpu_backend="triton", fx_graph_cache=False)
        with counting, suppress(BackendCompilerFailed, InductorError):
            torch.compile(program.step_and_update, fullgraph=True, options=OPTIONS)()
        program.learner._network = plain
    assert kernels, "the step did not reach the scheduler"
    return kernels, sizes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=512)
    parser.add_argument("--device", default="cpu")
    kernels, sizes = count(**vars(parser.parse_args()))
    print("| Kernels by | Count | MB |\n|---|--:|--:|")
    for kind, number in [*kernels.items(), ("All", kernels.total())]:
        print(f"| {kind} | {number} | {int(sizes.get(kind, sizes.total())) / 1e6:,.0f} |")
