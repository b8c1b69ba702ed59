"""The weights of R populations, and their resampling."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from ....samplers.weights import Weights, systematic_ancestors
from ....support.state import State
from ..tensors import assign
from .saved import States, state_of

_COUNTS = "resamplings", "replaced", "distinct_ancestors"


class Populations:
    """`log_weights` are `[R, K]`. The rows of the `carried` tensors `[R, K, P]` are resampled together."""

    def __init__(self, states: States, *carried: Tensor) -> None:
        (self.log_weights,), self._carried = (states / "weights").tensors("log"), carried
        self._counts = dict(zip(_COUNTS, states.tensors(*_COUNTS), strict=True))

    def state(self, run: int) -> State:
        return state_of(run, **self._counts) | {"weights": state_of(run, log=self.log_weights)}

    def restore(self, run: int, state: State) -> None:
        self.log_weights[run] = torch.from_numpy(state["weights"]["log"])
        for name, counts in self._counts.items():
            counts[run] = state[name]

    @property
    def ess(self) -> Tensor:
        return Weights(self.log_weights).ess

    def reweight(self, due: Tensor, log_factors: Tensor) -> None:
        """A factor that is not finite gives zero weight. A run that would have no weight left keeps what it had."""
        factors = log_factors.where(log_factors.isfinite() & self.log_weights.isfinite(), -math.inf)
        peak = factors.amax(-1, keepdim=True)
        assign(self.log_weights, due & peak[:, 0].isfinite(), (self.log_weights + (factors - peak)).log_softmax(-1))

    def resample(self, due: Tensor, share: float, offsets: Tensor) -> Tensor:
        """Where the ESS is below this share of K, or a particle has no weight. Returns which are now clones."""
        size = self.log_weights.shape[1]
        due = due & ((self.ess < share * size * (1 - 1e-12)) | self.log_weights.isinf().any(-1))
        ancestors = systematic_ancestors(self.log_weights.exp(), offsets)
        # Survivors stay in their slots, and the further copies fill the others in turn.
        clones = due[:, None].expand_as(ancestors).scatter(1, ancestors, False)
        further = ancestors.gather(1, pad(ancestors.diff(), (1, 0), value=1).sign().argsort(stable=True))
        slots = torch.arange(size, device=due.device)
        sources = further.gather(1, (clones.cumsum(1) - 1).clamp(min=0)).where(clones, slots)
        for state in self._carried:
            state.copy_(state.gather(1, sources[..., None].expand_as(state)))
        self.log_weights.masked_fill_(due[:, None], -math.log(size))
        self._counts["resamplings"] += due
        self._counts["replaced"] += clones.sum(-1)
        assign(self._counts["distinct_ancestors"], due, size - clones.sum(-1))
        return clones
