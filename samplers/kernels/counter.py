"""Random numbers as a function of a key and a counter, for many runs at once on any device.

A run's numbers then depend on nothing else in its batch, and there is no generator to save or to capture in a graph.
The bits are those of SplitMix64 (Steele et al., 2014), at position counter · 2³² + index of the key's sequence.
"""

import math
import zlib
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor


def _signed(word: int) -> int:
    return (word + 2**63) % 2**64 - 2**63


_STEP = _signed(0x9E3779B97F4A7C15)
_ROUNDS = (30, _signed(0xBF58476D1CE4E5B9)), (27, _signed(0x94D049BB133111EB))


def keys_for(purposes: Iterable[tuple[int, str]], device: torch.device) -> Tensor:
    """`[R]`: a key for each pair of a seed and its purpose."""
    sequences = (np.random.SeedSequence([seed, zlib.crc32(purpose.encode())]) for seed, purpose in purposes)
    return torch.tensor([_signed(int(each.generate_state(1, np.uint64)[0])) for each in sequences], device=device)


def words(keys: Tensor, counters: Tensor, count: int) -> Tensor:
    """`[R, count]` uniform int32. Asking for more leaves the first ones as they were."""
    places = torch.arange(count, device=keys.device)
    # A view as int32 would halve the work, but torch.compile could not fuse it.
    return (_bits(keys, counters, places >> 1) >> 32 * (places & 1)).int()


def _bits(keys: Tensor, counters: Tensor, places: Tensor) -> Tensor:
    bits = keys[:, None] + ((counters[:, None] << 32) + places + 1) * _STEP
    for shift, factor in _ROUNDS:
        bits = _folded(bits, shift).mul_(factor)
    return _folded(bits, 31)


def _folded(bits: Tensor, shift: int) -> Tensor:
    return (bits >> shift).bitwise_and_(2 ** (64 - shift) - 1).bitwise_xor_(bits)  # >> copies the sign


def as_uniform(drawn: Tensor) -> Tensor:
    """float32, strictly between 0 and 1."""
    return (drawn >> 9).float().add_(2**22 + 0.5).mul_(2**-23)


def as_normal(drawn: Tensor) -> Tensor:
    """float32. The tails end at 5.4 standard deviations."""
    return (drawn >> 8).float().add_(0.5).mul_(2**-23).erfinv_().mul_(math.sqrt(2))


def normals(keys: Tensor, counters: Tensor, count: int) -> Tensor:
    """`[R, count]`, each from two words by Box and Muller's method, which a Triton kernel can repeat."""
    bits = _bits(keys, counters, torch.arange(count, device=keys.device))
    radius, angle = as_uniform(bits.int()), as_uniform((bits >> 32).int())
    return radius.log().mul_(-2).sqrt_().mul_(angle.mul(2 * math.pi).cos_())


def as_index(drawn: Tensor, ends: Tensor) -> Tensor:
    """From 0 up to, but not including, `ends`."""
    return drawn.long().add_(2**31).mul_(ends) >> 32
