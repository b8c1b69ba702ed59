"""Write tables with known noise into a folder that `uci.py` reads. Each has one split, with 1,000 test rows.

These give docs/results/regression.md:

    python benchmarks/synthetic_tables.py tables
    python benchmarks/synthetic_tables.py tables --kinds curve --rows 20 10000 100000
    python benchmarks/uci.py tables --out runs/synthetic.csv
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

TEST_ROWS = 1000
KINDS = "noise", "linear", "curve", "noiseless", "heavy-tails", "uneven-noise", "useless-columns", "categories"


def table(kind: str, rows: int, rng: np.random.Generator) -> pd.DataFrame:
    x, noise = rng.normal(size=(rows, 50 if kind == "useless-columns" else 8)), rng.normal(size=rows)
    curve, frame = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] / 2 + np.abs(x[:, 1]), pd.DataFrame(x).add_prefix("x")
    if kind == "categories":  # and other units
        levels = rng.integers(0, 26, rows)
        y = 1e9 + 1e6 * (curve + rng.normal(size=26)[levels] + 0.3 * noise)
        return frame.assign(x0=1e-8 * x[:, 0], shop=[f"shop {chr(65 + level)}" for level in levels], y=y)
    others = {
        "noise": noise,
        "linear": x[:, :8] @ np.linspace(-1, 1, 8) + noise,
        "noiseless": curve,
        "heavy-tails": curve + 0.2 * rng.standard_t(2.5, rows),
        "uneven-noise": curve + 0.3 * np.exp(0.7 * x[:, 0]) * noise,
    }
    return frame.assign(y=others.get(kind, curve + 0.3 * noise))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--rows", type=int, nargs="+", default=[300], help="to fit")
    parser.add_argument("--seed", type=int, default=100)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for kind in options.kinds:
        for rows in options.rows:
            frame = table(kind, TEST_ROWS + rows, np.random.default_rng([options.seed, KINDS.index(kind), rows]))
            frame.to_csv(options.folder / f"{kind}-{rows}.csv", index=False)
            (options.folder / f"{kind}-{rows}_test_rows.txt").write_text(" ".join(map(str, range(TEST_ROWS))))
