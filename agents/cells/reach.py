"""How large a cell is. All lengths here are squared."""

import torch
from torch import Tensor

_ROUNDING = 1e-5
# No two observations lie at distances within this ratio, if noise is all that sets the nearer ones apart.
GAP, STRAYS = 4, 0.02


def find_reach(observations: Tensor) -> tuple[float, bool]:
    """A radius for cells of this sample `[n, D]`, and whether those cells are the world's states.

    They are if most observations have a twin, and a gap parts twins from all other pairs. States that come back are
    worth a cell each, however little they differ: in an image that may be one pixel. Without such a gap the cells serve
    only to tell which inputs matter, and about √n of them are enough.
    """
    distances = torch.cdist(observations, observations).square()
    if not (spread := float(distances.mean())):
        return _ROUNDING, True
    distances = distances.clamp(min=_ROUNDING * spread).fill_diagonal_(torch.inf)
    lengths = distances[torch.ones_like(distances, dtype=torch.bool).triu(1)].sort().values
    ranks = torch.arange(len(lengths) - 1)
    beyond = lengths[ranks + 1 + (STRAYS * ranks.minimum(ranks.flip(0))).long()]
    gaps = (lengths[:-1] >= distances.amin(1).median()) & (beyond > GAP * lengths[:-1])
    if not gaps.any():
        return float(lengths[len(lengths) // 10]), False
    # The gap ends where the ratio is first back below GAP.
    ends = (gaps[:-1] & ~gaps[1:]).nonzero()
    return float(beyond[int(ends[0]) if len(ends) else -1]) / 2, True
