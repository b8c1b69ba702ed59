"""How large a cell may be."""

import torch
from torch import Tensor

# All lengths here are squared. Cells smaller than this share of a step would only split noise.
_SHARE_OF_A_STEP = 0.15
# Observations at some distance count as different states if this share of them, and a few more, part ways.
_PARTING_SHARE, _BY_CHANCE = 0.25, 4
_MARGIN = 0.6
_LEAST = 1e-5


def choose_reach(starts: Tensor, ends: Tensor, actions: Tensor, goes_on: Tensor, cells: int) -> float:
    """The squared radius at which about `cells` cells cover the steps' `starts` `[n, D]`.

    It is smaller where cells of that size would merge observations from which the same action leads different ways.
    """
    distances = torch.cdist(starts, starts).square()
    if not (spread := float(distances.mean())):
        return _LEAST
    reach, moves = _covering(distances, cells), (ends - starts)[goes_on]
    if len(moves) and (step := float(moves.square().sum(1).mean())):
        finest = _SHARE_OF_A_STEP * step
        between, actions = distances[goes_on][:, goes_on], actions[goes_on]
        pairs = (actions[:, None] == actions).triu(1) & (between > finest)
        parting = torch.cdist(moves, moves).square()[pairs] > between[pairs].clamp(min=step)
        octaves = (between[pairs] / finest).log2().long()
        different = octaves.bincount(parting.double()) > _PARTING_SHARE * octaves.bincount() + _BY_CHANCE
        if different.any():
            reach = min(reach, _MARGIN * finest * 2 ** int(different.nonzero()[0]))
        reach = max(reach, finest)
    return min(max(reach, _LEAST * spread), spread / 2)


def _covering(distances: Tensor, cells: int) -> float:
    """By farthest-point traversal. The sample says nothing about more cells than half its size."""
    uncovered = distances[0].clone()
    for _ in range(min(cells, len(distances) // 2)):
        torch.minimum(uncovered, distances[uncovered.argmax()], out=uncovered)
    return float(uncovered.max())
