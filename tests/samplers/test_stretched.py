import math

import pytest
import torch
from torch.distributions import Laplace, Normal, StudentT

from ensembayes.samplers.networks.stretched import scalar_likelihood

CPU = torch.device("cpu")


def student_t(q_values, targets):
    return StudentT(4.0, q_values, 0.1).log_prob(targets)


@pytest.mark.parametrize(
    ("function", "width"),
    [
        (lambda q, y: Normal(q, 30.0).log_prob(y), 30.0),
        (lambda q, y: Laplace(q, 0.002).log_prob(y), 0.001),
        (student_t, 0.1 * math.sqrt(4 * (math.exp(0.2) - 1))),
        (lambda q, y: -((q - y - 0.5) ** 2) / 2, 1.0),
    ],
)
def test_the_width_is_where_the_log_density_has_fallen_by_a_half(function, width):
    assert scalar_likelihood(function, CPU, True).sd == pytest.approx(width, rel=0.04)


def test_only_a_particle_with_wide_errors_is_stretched():
    likelihood = scalar_likelihood(student_t, CPU, True)
    targets = torch.linspace(-1, 1, 20).expand(2, -1)
    errors = torch.tensor([[0.1], [5.0]]) * torch.linspace(-2, 2, 20)
    slopes, stretch = likelihood.slopes(targets + errors, [(1.0, targets)])
    assert stretch[0] == 1
    assert stretch[1] > 100
    scales = 0.1 * stretch[:, None]
    expected = -(stretch[:, None] ** 2) * 5 * errors / (4 * scales**2 + errors**2)
    torch.testing.assert_close(slopes, expected, rtol=2e-3, atol=2e-3)
