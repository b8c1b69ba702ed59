"""What a run asks of the machine: memory and disk, checked before they are taken, and repeatable arithmetic."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from rich.filesize import decimal
from torch import Tensor

from ...models.classifiers.network import Classifier
from ...support.errors import InputError
from .inputs.preparation import PreparedExamples
from .metrics import PAVPU_DRAWS

MAX_SAMPLES = 100_000

_FLOAT = 4
# The weights, their gradient, the preconditioner, and two copies of a checkpoint on its way to disk.
_COPIES_OF_THE_WEIGHTS = 7
# Before and after BatchNorm or the ReLU, and the gradient.
_COPIES_OF_THE_ACTIVATIONS = 3
# PAvPU's draws, and six arrays of doubles while averaging.
_COPIES_OF_THE_LOGITS = PAVPU_DRAWS + 12
# Batches of this many activations stay in a CPU's cache.
_ACTIVATIONS_AT_ONCE = {"cpu": 2**21, "other": 2**27}


@torch.no_grad()
def in_batches(
    network: Classifier, inputs: PreparedExamples, function: Callable[[Tensor], Tensor]
) -> NDArray[np.float32]:
    """Join a function's results `[..., N, values]`, with the network in eval mode."""
    size = max(1, _ACTIVATIONS_AT_ONCE["cpu" if inputs.centre.is_cpu else "other"] // network.activations)
    network.eval()
    batches = [function(inputs.batch(slice(start, start + size))) for start in range(0, len(inputs), size)]
    return torch.cat(batches, -2).cpu().numpy()


def sample_bytes(network: Classifier) -> int:
    return sum(tensor.nbytes for tensor in network.state_dict().values())


def check_training_fits(network: Classifier, batch_size: int, data_bytes: int, device: torch.device) -> None:
    weights = _COPIES_OF_THE_WEIGHTS * sample_bytes(network)
    needed = weights + _COPIES_OF_THE_ACTIVATIONS * _FLOAT * network.activations * batch_size
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    else:
        needed, memory = needed + data_bytes, _memory()
    if needed > memory:
        raise InputError(
            f"training needs about {decimal(needed)} of memory and {device} has {decimal(memory)}: "
            "lower --width, --batch-size or --image-size"
        )


def check_prediction_fits(examples: int, classes: int) -> None:
    if (needed := _COPIES_OF_THE_LOGITS * _FLOAT * examples * classes) > _memory():
        raise InputError(
            f"predicting {classes:,} classes for {examples:,} examples needs about {decimal(needed)} of memory "
            f"and there is {decimal(_memory())}: use fewer examples"
        )


def check_sample_count(samples: int) -> None:
    if samples > MAX_SAMPLES:
        raise InputError(f"{samples:,} samples are over the limit of {MAX_SAMPLES:,}: raise --thinning")


def check_samples_fit(folder: Path, network: Classifier, samples: int, saved: int) -> None:
    # A checkpoint is two samples' size, and its successor is written beside it.
    needed = (samples - saved + 4) * sample_bytes(network)
    free = shutil.disk_usage(next(path for path in (folder, *folder.absolute().parents) if path.exists())).free
    if needed > free:
        raise InputError(
            f"{samples:,} samples and a checkpoint need {decimal(needed)} and the disk of {folder} has "
            f"{decimal(free)} free: raise --thinning, lower --width or choose another --out"
        )


@contextmanager
def steady_arithmetic() -> Iterator[None]:
    """Choose cuDNN's repeatable algorithms, and flush denormals, to which idle weights decay and which slow a CPU."""
    cudnn = torch.backends.cudnn
    flushing = (torch.tensor(1e-30) * 1e-10).item() == 0  # torch has no getter
    before = cudnn.deterministic, cudnn.benchmark
    torch.set_flush_denormal(True)
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        torch.set_flush_denormal(flushing)
        cudnn.deterministic, cudnn.benchmark = before


def _memory() -> int:
    """The machine's memory, or a container's share of it."""
    limits = [2**63]
    with suppress(AttributeError, ValueError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)
