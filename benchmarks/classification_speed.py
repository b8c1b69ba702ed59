"""What a classifier's step costs, in CPU time on one thread.

    python benchmarks/classification_speed.py epoch     pSGLD against torch.optim.RMSprop, on the 400-400 network
    python benchmarks/classification_speed.py steps     one pSGLD step of every model, at its full size and batch

The inputs are noise of MNIST's and the other data sets' shapes, so no data are needed.
"""

import argparse
import statistics
import time

import torch
from torch.nn.functional import cross_entropy

from ensembayes.experiments.classification.machine import steady_arithmetic
from ensembayes.experiments.classification.presets import PRESETS
from ensembayes.models.classifiers.network import Classifier
from ensembayes.samplers import PSGLD

EXAMPLES, BATCH_SIZE = 60_000, 100
SHAPES = dict.fromkeys(["fnn-mnist", "lenet", "4-cnn", "5-cnn", "5-cnn-bn"], (1, 28, 28))
SHAPES |= {"vol-cnn": (1, 30, 30, 30), "view-cnn": (12, 64, 64), "vgg-b": (3, 32, 32), "vgg-b-bn": (3, 32, 32)}
OPTIMIZERS = {
    "torch.optim.RMSprop": lambda weights: torch.optim.RMSprop(weights, 1e-3, eps=1e-5, weight_decay=1 / EXAMPLES),
    "pSGLD": lambda weights: PSGLD(weights, 1e-3, num_data=EXAMPLES, temperature=1 / EXAMPLES, seed=0),
}


def examples(count, shape):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(count, *shape, generator=generator), torch.randint(10, (count,), generator=generator)


def seconds_to_train(network, optimizer, batches):
    start = time.process_time()
    for inputs, labels in batches:
        optimizer.zero_grad()
        cross_entropy(network(inputs), labels).backward()
        optimizer.step()
    return time.process_time() - start


def compare_epochs(rounds, count):
    batches = list(zip(*(tensor.split(BATCH_SIZE) for tensor in examples(count, (784,))), strict=True))
    contenders = {}
    for name, build in OPTIMIZERS.items():
        network = Classifier("fnn", (784,), 10).allocate("cpu")
        contenders[name] = network, build(network.parameters())
        seconds_to_train(*contenders[name], batches[:20])  # compiles and warms up
    seconds = {name: [] for name in contenders}
    for index in range(rounds):
        # Taking turns, in alternating order, spreads a busy machine's slow spells over both.
        for name in sorted(contenders, reverse=index % 2):
            seconds[name].append(seconds_to_train(*contenders[name], batches))
    for name, times in seconds.items():
        print(f"{name}: {statistics.median(times):.2f} s an epoch ({min(times):.2f} to {max(times):.2f})")
    ratios = [ours / theirs for theirs, ours in zip(*seconds.values(), strict=True)]
    print(f"Ratio: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f} over {rounds} rounds)")


def time_steps(names, batch_size):
    print("| Model | Weights | Batch | Seconds |\n|---|--:|--:|--:|")
    for name in names:
        preset, shape = PRESETS[name], SHAPES[name]
        batch = batch_size or preset.batch_size
        network = Classifier(preset.model, shape, 10).allocate("cpu")
        optimizer = PSGLD(network.parameters(), preset.step_size, num_data=EXAMPLES, temperature=1 / EXAMPLES, seed=0)
        seconds_to_train(network, optimizer, [examples(2, shape)])
        seconds = seconds_to_train(network, optimizer, [examples(batch, shape)])
        if not all(weight.isfinite().all() for weight in network.parameters()):
            raise FloatingPointError(f"{preset.model} diverged")
        weights = sum(weight.numel() for weight in network.parameters())
        print(f"| `{preset.model}` | {weights:,} | {batch} | {seconds:.3g} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["epoch", "steps"], nargs="?", default="epoch")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--examples", type=int, default=EXAMPLES, help="in an epoch")
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=SHAPES, help="for steps")
    parser.add_argument("--batch-size", type=int, help="for steps, in place of each model's own")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with steady_arithmetic():
        if options.what == "epoch":
            compare_epochs(options.rounds, options.examples)
        else:
            time_steps(options.models, options.batch_size)
