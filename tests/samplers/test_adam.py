import numpy as np
import torch

from ensembayes.samplers import Population
from ensembayes.samplers.kernels.adam import Adam
from ensembayes.samplers.target import Support


def test_it_equals_torchs_adam_while_the_support_grows(platform):
    generator, device = torch.Generator().manual_seed(0), platform["device"]
    reference = torch.randn(3, 20, generator=generator).requires_grad_()
    population = Population(reference.detach().clone().to(device))
    ours = Adam(population, 0.01, (0.8, 0.99), platform["backend"])
    theirs = torch.optim.Adam([reference], 0.01, (0.8, 0.99), maximize=True)
    for step in range(30):
        touched = np.arange(20) * 7 % 20 <= step
        reference.grad = torch.randn(3, 20, generator=generator) * torch.from_numpy(touched)
        ours.gradient += reference.grad.to(device)
        ours.step(Support(touched, device))
        theirs.step()
    torch.testing.assert_close(population.particles.cpu(), reference.detach())
