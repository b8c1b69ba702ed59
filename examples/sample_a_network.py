"""A posterior over a small network's weights and noise, and its predictions inside and outside the data."""

import torch
from torch import nn

from ensembayes.samplers import GaussianLikelihood, ModuleTarget, sample

torch.manual_seed(0)
x = torch.linspace(-2, 2, 40)[:, None]
y = x.sin() + 0.2 * torch.randn_like(x)
model = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))

target = ModuleTarget(model, (x, y), GaussianLikelihood(sd=0.3, learn=True))
posterior = sample(target, burn_in=100, draws=100, max_leapfrog_steps=48)  # a short run: the defaults take longer
x_new = torch.tensor([[1.0], [5.0]])
prediction = posterior.predict(x_new)
lower, upper = prediction.interval(0.95)

for row in torch.cat([x_new, prediction.mean, lower, upper, prediction.r_hat()], 1).tolist():
    print("x = {:.0f}: mean {:.2f}, 95% interval {:.2f} to {:.2f}, R-hat {:.2f}".format(*row))
print(f"noise sd {posterior.arrays()['noise_sd'].mean():.2f}")
