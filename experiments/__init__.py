"""Training runs and the command line. The functions load on first use, so that `--help` does not load torch."""

from typing import TYPE_CHECKING

from ..support.exports import lazy_exports

if TYPE_CHECKING:
    from .classification.model import load_posterior
    from .classification.study import classify
    from .rl.runs.evaluation import evaluate
    from .rl.runs.training import train

__all__ = ["classify", "evaluate", "load_posterior", "train"]

__getattr__, __dir__ = lazy_exports(
    __name__,
    classify=".classification.study",
    load_posterior=".classification.model",
    evaluate=".rl.runs.evaluation",
    train=".rl.runs.training",
)
