r"""How well each of `predict`'s measures tells unfamiliar images from test images, as an AUROC over seeds.

    python benchmarks/unfamiliar_images.py DATA --other DATA --out runs/unfamiliar --flags "--model lenet --epochs 2"

It trains on all but the last `--held-out` classes. Finished runs are not repeated.

These give docs/results/classification.md, where CALTECH and CIFAR are the paths of the Silhouettes and of CIFAR-10:

    FIXED="--prior-variance 0.3 --temperature 1/N"
    run() { python benchmarks/unfamiliar_images.py "$@"; }
    run mnist --other CALTECH --out runs/few --train 2000 --flags "$FIXED --epochs 5"
    run mnist --other CALTECH --out runs/fnn --flags "$FIXED --epochs 5"
    run CIFAR --other mnist --out runs/vgg --train 10000 --test 500 \
        --flags "$FIXED --model vgg-b-bn --width 0.125 --epochs 3 --thinning 0.2"
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from bndl_heads import folder_of, summary_of
from scipy.stats import mannwhitneyu

from ensembayes.experiments import load_posterior
from ensembayes.experiments.classification.metrics import measures
from ensembayes.experiments.data import load_dataset
from ensembayes.experiments.data.examples import resized, with_channels


def some(rows, count):
    return np.random.default_rng(0).permutation(np.flatnonzero(rows))[:count]


def other_images(source, shape, count):
    """Rows are read as squares. The values are stretched from 0 to 255, with the commonest end dark, as MNIST's is."""
    images = load_dataset(source).test.inputs
    images = images[some(np.ones(len(images)), count)].astype(np.float32)
    if images.ndim == 2:
        images = images.reshape(-1, 1, *[round(images.shape[1] ** 0.5)] * 2)
    images = (images - images.min()) * (255 / np.ptp(images))
    images = 255 - images if (images == 255).mean() > (images == 0).mean() else images
    return with_channels(resized(images.astype(np.uint8), shape[1:], source), shape[0])


def noise(images, seed):
    """Gaussian noise has the pixels' mean and spread before it is clipped. Each image is permuted in its own way."""
    random = np.random.default_rng(seed)
    return {
        "Uniform noise": random.integers(0, 256, images.shape, np.uint8),
        "Gaussian noise": random.normal(images.mean(), images.std(), images.shape).clip(0, 255).astype(np.uint8),
        "Permuted pixels": random.permuted(images.reshape(len(images), -1), axis=1).reshape(images.shape),
    }


def cell(values):
    return f"{np.mean(values):.2f}" + (f" ± {np.std(values, ddof=1):.2f}" if len(values) > 1 else "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="images from 0 to 255")
    parser.add_argument("--other", required=True, help="another data set of images")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--methods", nargs="+", default=["psgld", "bndl"], help="each with any flags of its own")
    parser.add_argument("--flags", default="", help="flags of classify for every method")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--held-out", type=int, default=3, help="classes")
    parser.add_argument("--train", type=int, default=20_000, help="training images")
    parser.add_argument("--test", type=int, default=1000, help="images of each kind")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    data = load_dataset(options.data)
    train, test, known = data.train, data.test, len(data.class_names) - options.held_out
    rows = some(train.labels < known, options.train)
    # The run sets its threshold on its own test images, so others are scored.
    its_own, scored = np.array_split(some(test.labels < known, 2 * options.test), 2)
    arrays = {"x_train": train.inputs[rows], "y_train": train.labels[rows]}
    np.savez(path := options.out / "known.npz", **arrays, x_test=test.inputs[its_own], y_test=test.labels[its_own])
    familiar = test.inputs[scored]
    real = {
        "Other data": other_images(options.other, familiar.shape[1:], options.test),
        "Held-out classes": test.inputs[some(test.labels >= known, options.test)],
    }

    kinds = [*noise(familiar, 0), *real]
    print("| Method | Measure |", " | ".join(kinds), "|\n|---|---|" + "--:|" * len(kinds))
    notes = []
    for method in options.methods:
        table, errors, false_alarms = defaultdict(list), [], []
        for seed in options.seeds:
            errors.append(100 * summary_of(path, method, options.flags, seed, options.out)["test_error"])
            posterior = load_posterior(folder_of(method, seed, options.out))
            usual = measures(posterior.predict(familiar))
            strange = [measures(posterior.predict(images)) for images in (noise(familiar, seed) | real).values()]
            for name, values in usual.items():
                wins = [mannwhitneyu(each[name], values).statistic / len(each[name]) for each in strange]
                table[name.replace("_", " ")].append(np.divide(wins, len(values)))
            table["share above 1"].append([np.mean(each["unfamiliarity"] > 1) for each in strange])
            false_alarms.append(100 * np.mean(usual["unfamiliarity"] > 1))
        for name, values in table.items():
            print(f"| `{method}` | {name} |", " | ".join(map(cell, np.transpose(values))), "|", flush=True)
        notes.append(f"{method}: error {cell(errors)}%, familiar images above 1 {cell(false_alarms)}%")
    print(*notes, sep="\n")
