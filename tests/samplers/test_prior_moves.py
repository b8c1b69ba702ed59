import pytest
import torch
from scipy import stats

from ensembayes.samplers.kernels.exact.prior_moves import crank_nicolson

SIZE = 20_000


def test_crank_nicolson_keeps_a_standard_normal_and_forgets_at_its_rate():
    generator = torch.Generator().manual_seed(0)
    normals = (start := torch.randn(SIZE, generator=generator)).clone()
    for _ in range(4):
        crank_nicolson(normals, 0.6, generator)
    assert stats.kstest(normals, "norm").pvalue > 1e-3
    assert stats.pearsonr(start, normals).statistic == pytest.approx(0.8**4, abs=4 / SIZE**0.5)
