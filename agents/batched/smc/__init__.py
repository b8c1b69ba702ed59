"""`SMCDQN` without cells, for R runs."""

from collections.abc import Sequence
from itertools import pairwise

from ....models.mlp.network import suits_triton
from ...config import SMCDQNConfig
from ...novelty import MOST_INPUTS, POOL, PREDICTORS, WIDTH
from ...replay.growing import sample_size
from ...replay.observations import slot_bytes
from ...td.posterior import WHITENING_BATCHES
from .learner import SMCLearner
from .model import longest_return


def suits_learner(config: SMCDQNConfig, inputs: int) -> bool:
    """Cells stay on the host, as does tempering in stages, whose number differs from run to run."""
    has_stages = config.tempers and (config.max_stages > 1 or config.flatten_weights)
    folds_inputs = config.novelty_scale and inputs > MOST_INPUTS
    return config.resampling == "systematic" and not (config.landmarks or has_stages or folds_inputs)


def run_bytes(config: SMCDQNConfig, sizes: Sequence[int], nonzeros: int, steps: float, has_triton: bool) -> float:
    """About what a run takes by its end. The torch form of a network holds its activations, and Triton's not."""

    def networks(count: int, sizes: Sequence[int], rows: int, mass_rows: int) -> int:
        """Parameters have about eight buffers of their size."""
        parameters = sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes))
        by_row = 3 * sizes[-1] if has_triton and suits_triton(sizes, config.batch_size) else 2 * sum(sizes)
        return 4 * count * (8 * parameters + rows * by_row + mass_rows * 2 * sum(sizes))

    rows = max(config.target_moves * config.batch_size, config.data_moves * (config.batch_size + config.update_period))
    total = networks(config.ensemble_size, sizes, rows, WHITENING_BATCHES * config.batch_size)
    if config.novelty_scale:
        total += networks(2 + 2 * PREDICTORS, (sizes[0], WIDTH, WIDTH, sizes[-1]), POOL, 0)
    observation = slot_bytes(nonzeros, sizes[0])
    total += rows * (100 + 3 * observation + 24 * longest_return(config)) + 24 * sample_size(sizes[0]) * sizes[0]
    return total + 2 * steps * (2 * observation + 18 + sizes[-1])  # the tables double as they grow


__all__ = ["SMCLearner", "run_bytes", "suits_learner"]
