"""The test NLL of `classify` on real tables, beside the base rate, logistic regression and gradient boosting.

    python benchmarks/calibration.py --out runs/calibration

It needs the `bench` extra, whose scikit-learn and statsmodels ship the tables. Each seed has its own stratified split,
with 30% of the rows for the test. Finished runs are not repeated.

scikit-learn's tables are UCI's. Those of statsmodels are party identification in the American National Election
Studies of 1996, affairs (Fair, 1978), and the choice of a means of travel (Greene and Hensher, 1997).
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from bndl_heads import summary_of
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.datasets import anes96, fair, modechoice

# Each of statsmodels' tables has a label, and columns that are no features.
SURVEYS = {
    "anes96": (anes96, "PID", "vote"),
    "fair": (fair, "affairs"),
    "modechoice": (modechoice, "choice", "individual"),
}
TABLES = "breast_cancer", "wine", "iris", "digits", *SURVEYS


def table(name):
    if name not in SURVEYS:
        return getattr(datasets, f"load_{name}")(return_X_y=True)
    source, label, *unused = SURVEYS[name]
    frame = source.load_pandas().data
    labels = frame[label] > 0 if source is fair else frame[label]  # it records time spent, not a class
    return frame.drop(columns=[label, *unused]).to_numpy(), labels.to_numpy(int)


def rivals():
    """Each is tuned for its NLL, by cross-validation on the training rows."""
    linear = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    yield GridSearchCV(linear, {"logisticregression__C": np.logspace(-3, 3, 13)}, scoring="neg_log_loss")
    grid = {"max_depth": [2, 4], "max_iter": [25, 50, 100, 200]}
    yield GridSearchCV(HistGradientBoostingClassifier(random_state=0), grid, scoring="neg_log_loss", cv=3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--flags", nargs="+", default=[""], help="flags of classify, for a column each")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    titles = [
        "Base rate",
        "Logistic regression",
        "Gradient boosting",
        *(f"`{each or 'classify'}`" for each in options.flags),
    ]
    print("| Table | Rows |", " | ".join(titles), "|\n|---|--:|" + "--:|" * len(titles))
    for name in options.tables:
        inputs, labels = table(name)
        (folder := options.out / name).mkdir(parents=True, exist_ok=True)
        rows = []
        for seed in options.seeds:
            x, new_x, y, new_y = train_test_split(inputs, labels, test_size=0.3, stratify=labels, random_state=seed)
            np.savez(path := folder / f"{seed}.npz", x_train=x, y_train=y, x_test=new_x, y_test=new_y)
            runs = [summary_of(path, f"psgld {flags}", "", seed, folder) for flags in options.flags]
            others = [log_loss(new_y, rival.fit(x, y).predict_proba(new_x)) for rival in rivals()]
            rows.append([runs[0]["base_rate_nll"], *others, *(run["nll"] for run in runs)])
        cells = (f"{np.mean(each):.3f} ± {np.std(each, ddof=len(each) > 1):.3f}" for each in np.transpose(rows))
        print(f"| {name} | {len(labels):,} |", " | ".join(cells), "|", flush=True)
