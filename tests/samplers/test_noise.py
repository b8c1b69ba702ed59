import math

import numpy as np
from scipy import stats

from ensembayes.samplers.kernels.noise import NormalStream, box_muller, threefry


def test_threefry_gives_the_known_answer_of_random123():
    first, second = np.empty(1, np.uint32), np.empty(1, np.uint32)
    threefry(np.uint32(0), np.uint32(0), np.uint32(0), first, second, 0)
    assert (first[0], second[0]) == (0x6B200159, 0x99BA4EFE)


def test_box_muller_series_match_the_library_functions():
    first, second = np.random.default_rng(0).integers(2**32, size=(2, 10_000), dtype=np.uint32)
    first[:2], second[:2] = (0, 2**32 - 1), (2**31, 2**31 - 1)
    cosines, sines = np.empty((2, 10_000), np.float32)
    box_muller(first, second, cosines, sines)
    uniform = (first | 1).astype(np.float32).astype(float) / 2**32
    expected = np.sqrt(-2 * np.log(uniform)) * np.exp(2j * math.pi * second / 2**32)
    np.testing.assert_allclose(cosines + 1j * sines, expected, atol=1e-5)


def test_draws_are_standard_normal():
    draws = NormalStream(0, 4).draw(250_000).ravel().astype(float)
    assert stats.kstest(draws, "norm").pvalue > 1e-3
    for power, mean, variance in (1, 0, 1), (2, 1, 2), (4, 3, 96):
        assert abs((draws**power).mean() - mean) < 4 * math.sqrt(variance / draws.size)


def test_particles_draws_and_seeds_are_uncorrelated():
    streams = NormalStream(0, 2), NormalStream(1, 2)
    rows = np.vstack([stream.draw(40_000).reshape(4, -1).copy() for stream in streams for _ in range(2)])
    correlations = np.corrcoef(rows) - np.eye(len(rows))
    assert np.abs(correlations).max() < 4 / math.sqrt(rows.shape[1])


def test_a_long_draw_does_not_repeat_itself():
    assert len(np.unique(NormalStream(0, 1).draw(20_000))) > 19_900


def test_a_particles_noise_does_not_depend_on_the_population():
    np.testing.assert_array_equal(NormalStream(3, 2).draw(9), NormalStream(3, 5).draw(9)[:2])
