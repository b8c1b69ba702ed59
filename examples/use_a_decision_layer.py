"""End a network of your own in a BNDL, prune it as it trains, and ask it what it is unsure of."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from ensembayes.models import BNDL

# Three clusters in the plane.
torch.manual_seed(0)
centres = torch.tensor([[-3.0, 0], [3, 0], [0, 5]])
labels = torch.arange(300) % 3
points = centres[labels] + torch.randn(300, 2)

body, head = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 32)), BNDL(32, 3)
optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], 0.01)
for step in range(200):
    optimizer.zero_grad()
    loss = cross_entropy(head(body(points)), labels) + head.kl_loss()
    loss.backward()
    optimizer.step()
    head.prune(max(0.1, 1 - step / 100))
print(f"{head.density():.0%} of the weights are left")

head.eval()
new_points = torch.tensor([[-3.0, 0], [3, 0], [-0.2, 0], [0, 0], [0.2, 0]])
with torch.no_grad():
    classes = head(body(new_points)).argmax(-1)  # from the posterior's means
    agreement = (head.sample(body(new_points), draws=100).argmax(-1) == classes).float().mean(0)
reasons = head.explain(body(new_points))
for point, label, share, evidence in zip(new_points.tolist(), classes, agreement, reasons, strict=True):
    print(f"{point}: class {label}, in {share:.0%} of the draws, by features {evidence.nonzero()[:, 0].tolist()}")
