import pytest
import torch
from scipy import stats

from ensembayes.samplers.kernels.exact.prior_moves import crank_nicolson, walk_or_jump

SIZE = 20_000


def test_crank_nicolson_keeps_a_standard_normal_and_forgets_at_its_rate():
    generator = torch.Generator().manual_seed(0)
    normals = (start := torch.randn(SIZE, generator=generator)).clone()
    for _ in range(4):
        crank_nicolson(normals, 0.6, generator)
    assert stats.kstest(normals, "norm").pvalue > 1e-3
    assert stats.pearsonr(start, normals).statistic == pytest.approx(0.8**4, abs=4 / SIZE**0.5)


@pytest.mark.parametrize(("step", "jump_chance"), [(0.3, 0.0), (0.0, 0.3)])
def test_walks_and_jumps_lead_to_the_uniform_distribution(step, jump_chance):
    generator, points = torch.Generator().manual_seed(0), torch.zeros(SIZE, dtype=torch.float64)
    for _ in range(50):
        walk_or_jump(points, step, jump_chance, generator)
    assert stats.kstest(points, "uniform").pvalue > 1e-3
