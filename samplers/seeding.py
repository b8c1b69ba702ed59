"""Generators that do not repeat each other's draws."""

import zlib

import numpy as np
import torch


def seeded_generator(seed: int, purpose: str, device: torch.device | str = "cpu") -> torch.Generator:
    """A stream of its own for each purpose.

    Users give one seed to everything. With plain `manual_seed`, a kernel's momentum would equal the particles that
    they drew from that seed.
    """
    state = np.random.SeedSequence([seed, zlib.crc32(purpose.encode())]).generate_state(1, np.uint64)
    return torch.Generator(device).manual_seed(int(state[0]))
