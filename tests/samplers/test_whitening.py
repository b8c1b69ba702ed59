import pytest
import torch

from ensembayes.samplers import Population, SymplecticEuler
from ensembayes.samplers.kernels.whitening import Whitened
from ensembayes.samplers.target import Block, Target

# Coordinate 0 is on its own. The others are a 3 x 2 matrix, whose columns are N(0, COVARIANCE).
COVARIANCE = torch.tensor([[4.0, 1.9, 0.0], [1.9, 1.0, 0.01], [0.0, 0.01, 0.01]])


class Correlated(Target):
    def __init__(self, roots):
        self.roots = roots

    def log_prior(self, particles):
        matrix = particles[:, 1:].reshape(-1, 3, 2)
        return -0.5 * (particles[:, 0] ** 2 + (matrix * (COVARIANCE.inverse().to(matrix) @ matrix)).sum((1, 2)))

    def log_likelihood(self, particles):
        return particles.new_zeros(len(particles))

    def mass_blocks(self, particles):
        root = torch.linalg.cholesky(COVARIANCE).T
        return [Block(1, 2, root.repeat(self.roots, 1, 1).to(particles))]


@pytest.mark.parametrize("roots", [1, 4000], ids=["shared", "own"])
def test_with_the_precision_as_its_mass_a_stiff_gaussian_is_sampled_as_a_unit_one(platform, roots):
    # A diagonal mass would diverge at this step. For a unit Gaussian the scheme's variance is 1 + h² / (2 + 2β - h²).
    step, decay, count = 0.5, 0.6, 4000
    population = Population(torch.zeros(count, 7, device=platform["device"]))
    kernel = SymplecticEuler(population, step, momentum_decay=decay, backend=platform["backend"])
    assert not kernel.move(Correlated(roots), 40).any()

    particles, inflation = population.particles.cpu(), 1 + step**2 / (2 + 2 * decay - step**2)
    columns = particles[:, 1:].reshape(count, 3, 2).mT.reshape(-1, 3)
    white = torch.linalg.solve(torch.linalg.cholesky(COVARIANCE), columns.T)
    standard_error = inflation * (2 / count) ** 0.5
    assert (white.cov() - inflation * torch.eye(3)).abs().max() < 4 * standard_error / 2**0.5
    assert abs(particles[:, 0].var() - inflation) < 4 * standard_error


@pytest.mark.parametrize(("rows", "columns"), [(4, 3), (10, 16), (51, 70)])
@pytest.mark.parametrize("lower", [False, True])
def test_numba_whitens_a_step_as_torch_does(rows, columns, lower):
    def stepped(backend):
        generator = torch.Generator().manual_seed(0)
        particles, gradient = torch.randn(2, 3, rows * columns + 5, generator=generator)
        root = torch.randn(3, rows, rows, generator=generator) / rows
        with Whitened([Block(2, columns, root.tril() if lower else root, lower)], particles, gradient, backend):
            particles += gradient
        return particles, gradient

    torch.testing.assert_close(stepped("numba"), stepped("torch"))
