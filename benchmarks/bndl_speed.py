"""What a BNDL adds to a training step of ResNet-18 on images of CIFAR's size, in CPU time on one thread.

The step is that of `ensembayes classify`, with its KL and its pruning. The inputs are noise, so no data are needed.
"""

import argparse
import statistics
import time

import torch

from ensembayes.experiments.classification.chain import Chain
from ensembayes.experiments.classification.heads import head_layer, with_head_defaults
from ensembayes.experiments.classification.inputs.preparation import PreparedExamples
from ensembayes.experiments.classification.machine import steady_arithmetic
from ensembayes.experiments.classification.settings import ClassifySettings
from ensembayes.models.classifiers.network import Classifier

SHAPE, CLASSES = (3, 32, 32), 10


def warm_chain(method, width, batch_size):
    generator = torch.Generator().manual_seed(0)
    inputs = PreparedExamples(torch.randn(batch_size, *SHAPE, generator=generator), torch.zeros(1), torch.ones(1))
    network = Classifier("resnet-18", SHAPE, CLASSES, width=width, head=head_layer(method)).allocate("cpu")
    settings = ClassifySettings(model="resnet-18", method=method, batch_size=batch_size, prior_variance=0.3).resolved(
        batch_size
    )
    chain = Chain(network, with_head_defaults(settings, network), inputs, torch.arange(batch_size) % CLASSES)
    chain.step()
    return chain


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--width", type=float, default=1)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    seconds = {"linear": [], "bndl": []}
    with steady_arithmetic():
        chains = {method: warm_chain(method, options.width, options.batch_size) for method in seconds}
        for index in range(options.rounds):
            for method in sorted(chains, reverse=index % 2):  # so that a busy machine slows both alike
                start = time.process_time()
                chains[method].step()
                seconds[method].append(time.process_time() - start)
    ratios = [bndl / linear for linear, bndl in zip(*seconds.values(), strict=True)]
    for name, values in (seconds | {"ratio": ratios}).items():
        print(f"{name}: median {statistics.median(values):.3f}, from {min(values):.3f} to {max(values):.3f}")
