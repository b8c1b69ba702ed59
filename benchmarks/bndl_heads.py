r"""Compare last layers over seeds, and print a table of means and standard deviations.

    python benchmarks/bndl_heads.py DATA --out runs/heads --heads linear bndl "bndl --density 0.01" --flags "--epochs 5"

Each head is a `--method` of `ensembayes classify`, with any flags of its own. Finished runs are not repeated.

These give docs/results/decision-layer.md, where CIFAR is the data's path. On frozen features, the steps were chosen
with seeds 0 and 1, on held-out training images.

    FIXED="--prior-variance 0.3 --temperature 1/N"
    VIT="$FIXED --backbone google/vit-base-patch16-224 --backbone-size 96 --epochs 10"
    run() { python benchmarks/bndl_heads.py "$@"; }
    run CIFAR --per-class 5000 1000 --out runs/resnet \
        --heads "linear --hidden-sizes 256" bndl "l1 --step-size 0.01" mc-dropout \
        --flags "$FIXED --backbone microsoft/resnet-50 --backbone-size 64 --epochs 4"
    run CIFAR --per-class 500 250 --out runs/vit --heads bndl "bndl --hidden-sizes --step-size 0.003" --flags "$VIT"
    run CIFAR --per-class 500 250 --out runs/sweep --seeds 100 --heads "bndl --density "{0.1,0.03,0.01} \
        --flags "$VIT --hidden-sizes 256"
    run mnist --out runs/mnist --heads linear bndl --flags "$FIXED --epochs 5"
    run mnist --per-class 500 250 --out runs/priors \
        --heads bndl{""," --kl-weight elbo"}" --feature-prior "{fixed,input} \
        --flags "$FIXED --epochs 10 --hidden-sizes 256"
"""

import argparse
import json
import re
import shlex
import statistics
import sys
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from ensembayes.experiments import cli
from ensembayes.experiments.classification.outputs.plots import accuracy_against_density
from ensembayes.experiments.data import load_dataset
from ensembayes.experiments.runner.plots import save_pictures

# Each column's key in the summary, factor and decimals.
COLUMNS = {
    "Accuracy, %": ("accuracy", 100, 2),
    "PAvPU, %": ("pavpu", 100, 2),
    "Uncertain, %": ("uncertain_fraction", 100, 1),
    "NLL": ("nll", 1, 3),
    "Density, %": ("density", 100, 1),
    "Reasons": ("median_reasons", 1, 1),
}


def first_of_each_class(source, counts, out):
    """The path of an npz file that holds so many training and test examples of each class."""
    path = out / f"{Path(source).name}-{counts[0]}-{counts[1]}.npz"
    if not path.exists():
        data, arrays = load_dataset(source), {}
        for name, split, count in zip(("train", "test"), (data.train, data.test), counts, strict=True):
            rows = np.concatenate([np.flatnonzero(split.labels == each)[:count] for each in np.unique(split.labels)])
            arrays |= {f"x_{name}": split.inputs[rows], f"y_{name}": split.labels[rows]}
        np.savez(partial := path.with_suffix(".partial.npz"), class_names=data.class_names, **arrays)
        partial.replace(path)
    return path


def folder_of(head, seed, out):
    return out / f"{re.sub(r'[^a-z0-9.]+', '-', head)}_seed{seed}"


def summary_of(data, head, flags, seed, out):
    folder = folder_of(head, seed, out)
    arguments = [data, *shlex.split(f"{flags} --method {head}"), "--seed", seed, "--out", folder]
    with redirect_stdout(sys.stderr):
        if status := cli.main(["classify", *map(str, arguments)]):
            sys.exit(status)
    summary = json.loads((folder / "summary.json").read_text())
    return {"density": 1, "accuracy": 1 - summary["test_error"]} | summary


def cell(summaries, key, factor, decimals):
    if key not in summaries[0]:
        return ""
    values = [factor * summary[key] for summary in summaries]
    spread = statistics.stdev(values) if len(values) > 1 else 0
    return f"{statistics.mean(values):.{decimals}f}" + f" ± {spread:.{decimals}f}" * bool(spread)


def draw_curves(results, path):
    """A curve for each method, through its heads' mean densities and accuracies."""
    points = defaultdict(list)
    for head, summaries in results.items():
        points[head.split()[0]].append(np.mean([(each["density"], each["accuracy"]) for each in summaries], 0).tolist())
    curves = {method: np.transpose(sorted(each)) for method, each in points.items()}
    save_pictures(path.parent, {path.name: lambda: accuracy_against_density(curves)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--heads", nargs="+", default=["linear", "bndl", "l1", "mc-dropout", "psgld", "sgld"])
    parser.add_argument("--flags", default="", help="flags of classify for every head")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--per-class", type=int, nargs=2, metavar=("TRAIN", "TEST"), help="use each class's first")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw accuracy against density")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    data = first_of_each_class(options.data, options.per_class, options.out) if options.per_class else options.data
    print("| Head |", " | ".join(COLUMNS), "|\n|---|" + "--:|" * len(COLUMNS))
    results = {}
    for head in options.heads:
        results[head] = [summary_of(data, head, options.flags, seed, options.out) for seed in options.seeds]
        print(f"| `{head}` |", " | ".join(cell(results[head], *each) for each in COLUMNS.values()), "|", flush=True)
    if options.plot:
        draw_curves(results, options.plot)
