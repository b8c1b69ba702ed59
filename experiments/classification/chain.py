"""One chain of minibatch steps. The update equations are the samplers'."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ...models.bndl import BNDL
from ...models.classifiers.layers import Gain, L1Linear
from ...models.classifiers.network import Classifier
from ...samplers import PSGLD, SGLD, CategoricalLikelihood, Collector
from ...samplers.posteriors.draw_files import load_weights
from ...samplers.posteriors.posterior_file import as_arrays, as_tensors
from ...samplers.seeding import seeded_generator
from ...support.errors import DivergenceError
from .inputs.preparation import PreparedExamples
from .settings import COLD, LEARNED, METHODS, ClassifySettings, Schedule, count_batches

_EXAMPLES_FOR_BATCH_NORM = 1024
# Under a learned prior, pSGLD's steps go with the prior's sd. The step size is that of a weight with this sd.
_SD_OF_A_PLAIN_STEP = 0.02
_STEP_OF_A_GAIN = 30


class Chain:
    """It trains on the examples in `rows`, by default all. `curves` has a row for each finished epoch."""

    def __init__(
        self,
        network: Classifier,
        settings: ClassifySettings,
        inputs: PreparedExamples,
        labels: Tensor,
        rows: Tensor | None = None,
    ) -> None:
        self._rows = torch.arange(len(inputs)) if rows is None else rows
        self.network, self.schedule = network, Schedule.of(settings, count := len(self._rows))
        self._inputs, self._labels, self._settings = inputs, labels, settings
        # At the authors' temperature it is their algorithm, whose noise is too weak to need a gentle start.
        psgld = partial(PSGLD, gentle_start=settings.temperature != COLD)
        self._optimizer = (psgld if METHODS[settings.method].preconditioned else SGLD)(
            _groups(network, settings),
            self.schedule.first_step_size,
            num_data=count,
            temperature=1 / count if settings.temperature == COLD else float(settings.temperature),
            seed=settings.seed,
        )
        self._batches: tuple[Tensor, ...] = ()
        self._epoch_loss = torch.zeros((), dtype=torch.float64, device=inputs.centre.device)
        self.steps_done = 0
        self.curves: list[dict[str, float]] = []

    def step(self) -> None:
        epoch, index = divmod(self.steps_done, self.schedule.steps_per_epoch)
        if index == 0:
            self._epoch_loss.zero_()
        if index == 0 or not self._batches:
            self._batches = self._shuffled(f"epoch {epoch}").tensor_split(self.schedule.steps_per_epoch)
        rows = self._batches[index]
        for group in self._optimizer.param_groups:
            group["lr"] = group.get("stride", 1) * self.schedule.step_size(self.steps_done + 1)
        if not self.network.training:
            self.network.train()
        self._optimizer.zero_grad()
        logits = self.network(self._inputs.batch(rows))
        loss = cross_entropy(logits, self._labels[rows].to(logits.device))
        self._penalised(loss).backward()  # type: ignore[no-untyped-call]
        self._epoch_loss += loss.detach()
        self.steps_done += 1
        self._optimizer.step()
        if self._settings.density and isinstance(self.network.head, BNDL | L1Linear):
            self.network.head.prune(self.schedule.density(self.steps_done, self._settings.density))

    def training_loss(self) -> float:
        """The mean over this epoch's batches so far. It waits for the device, so it is not for every step."""
        loss = self._epoch_loss.item() / ((self.steps_done - 1) % self.schedule.steps_per_epoch + 1)
        if not math.isfinite(loss):
            raise self.divergence()
        return loss

    def divergence(self) -> DivergenceError:
        return DivergenceError(
            f"training diverged by step {self.steps_done}: lower --step-size or --temperature, with another --out"
        )

    def collector(self, folder: Path) -> Collector:
        """One that goes on from the present step, and writes each sample to its file in `folder`."""
        steps = self.schedule.sampled_steps
        return Collector(self.network, CategoricalLikelihood(), draws=steps, store=folder, steps_done=self.steps_done)

    def prepare_to_predict(self) -> None:
        """Give the present weights their own BatchNorm statistics. Training never reads them."""
        if self.network.norms:
            rows = self._shuffled("batch norm")[:_EXAMPLES_FOR_BATCH_NORM]
            size = math.ceil(len(self._rows) / self.schedule.steps_per_epoch)
            self.network.measure_norms(map(self._inputs.batch, rows.tensor_split(count_batches(len(rows), size))))

    def state(self) -> Any:
        state = {
            "steps_done": self.steps_done,
            "epoch_loss": self._epoch_loss.item(),
            "curves": self.curves,
            "weights": self.network.state_dict(),
            "optimizer": self._optimizer.state_dict()["state"],
            "dropout": self.network.dropout_generator.get_state(),
        }
        return as_arrays(state)

    def restore(self, state: dict[str, Any], source: Path) -> None:
        state = as_tensors(state)
        load_weights(self.network, state["weights"], source)
        moments = {int(index): saved for index, saved in state["optimizer"].items()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        self.network.dropout_generator.set_state(state["dropout"])
        self._epoch_loss.fill_(state["epoch_loss"])
        self.steps_done, self.curves = state["steps_done"], state["curves"]

    def _penalised(self, loss: Tensor) -> Tensor:
        if not isinstance(self.network.head, BNDL):
            return loss
        weight: Any = self._settings.kl_weight
        return loss + self.network.head.kl_loss(weight, num_data=len(self._rows))

    def _shuffled(self, purpose: str) -> Tensor:
        return self._rows[torch.randperm(len(self._rows), generator=seeded_generator(self._settings.seed, purpose))]


def _groups(network: Classifier, settings: ClassifySettings) -> list[dict[str, Any]]:
    """The optimiser's groups, with their priors.

    A learned prior is He's for the weights and N(0, 1) for the biases, with gains before and after them. It is in this
    non-centred form since, given so many weights, a variance of their own could hardly move.
    """
    if settings.prior_variance != LEARNED:
        return [{"params": network.parameters(), "prior_variance": settings.prior_variance}]
    groups = []
    for module in network.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if isinstance(module, Gain):
                sd, stride = Gain.PRIOR_SDS[name], float(_STEP_OF_A_GAIN)
            else:
                sd = math.sqrt(2 / parameter[0].numel()) if parameter.ndim > 1 else 1
                stride = sd / _SD_OF_A_PLAIN_STEP
            # The optimiser tempers the prior too, which this undoes.
            group = {"params": [parameter], "prior_variance": sd**2 / float(settings.temperature)}
            groups.append(group | {"stride": stride} if METHODS[settings.method].preconditioned else group)
    return groups
