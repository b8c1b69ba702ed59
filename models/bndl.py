"""The layer of Hu et al., "Enhancing Uncertainty Estimation and Interpretability via Bayesian Non-Negative Decision
Layer" (ICLR 2025).
"""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, softplus

from ..samplers.seeding import seeded_generator
from ..support.errors import InputError

AUTHORS_KL_WEIGHT = 1e-6

_EULER = 0.5772156649015329
# Γ(1 + 1/k) overflows a float32 below k = 0.03, and the draws' gradients do so sooner.
_SMALLEST_SHAPE = 0.1
_FIRST_SHAPE = 5.0
# A mean of zero is a point mass, whose KL is infinite. The authors' floor makes it a constant.
_SMALLEST_SCALE = 1e-10


class Weibull(NamedTuple):
    """By mean and shape k, which broadcast. Unlike torch's, it allows a mean of zero and draws from a generator."""

    mean: Tensor
    shape: Tensor

    def draw(self, generator: torch.Generator) -> Tensor:
        """scale · E^(1/k) for a standard exponential E, where scale = mean / Γ(1 + 1/k)."""
        uniform = torch.empty_like(self.mean, memory_format=torch.contiguous_format).uniform_(generator=generator)
        log_exponential = uniform.neg_().log1p_().neg_().clamp_(min=1e-30).log_()
        return self.mean * (log_exponential / self.shape - self._log_gamma()).exp()

    def kl(self) -> Tensor:
        """The divergence from Gamma(1, 1), element by element."""
        log_scale = self.mean.clamp(min=_SMALLEST_SCALE).log() - self._log_gamma()
        of_shape = _EULER / self.shape + self.shape.log() - _EULER - 1
        return of_shape + self.mean - log_scale.clamp(min=math.log(_SMALLEST_SCALE))

    def kl_from_own_mean(self) -> Tensor:
        """The divergence from Gamma(mean, 1). At a mean of zero both are the same point mass, and it is zero."""
        mean = self.mean.clamp(min=_SMALLEST_SCALE)
        of_shape = mean * (_EULER / self.shape + self._log_gamma()) + self.shape.log() - _EULER - 1
        return (of_shape + mean * (1 - mean.log()) + mean.lgamma()).where(self.mean > 0, 0)

    def _log_gamma(self) -> Tensor:
        return torch.lgamma(1 + 1 / self.shape)


class BNDL(nn.Module):
    """A Bayesian non-negative decision layer, to stand in for a classifier's last `nn.Linear`. For features z:

        θ ~ Weibull with mean ReLU(z - feature_threshold), and one learned shape for each example
        Φ ~ Weibull with mean ReLU(weight - weight_threshold), and one learned shape for each feature
        logits = θ Φ + ReLU(bias - weight_threshold)

    In training mode it draws θ and Φ, and in eval mode it uses their means. Add `kl_loss()` to the batch's mean
    cross-entropy. Higher thresholds make more of θ and Φ exactly zero. `seed` fixes the first weights and the draws,
    which go on from where they were after `load_state_dict`.

    Φ has the prior Gamma(1, 1). So has θ if `feature_prior` is "fixed", as in the authors' code. "input" gives it their
    slides' Gamma(f(x), 1), with θ's own mean as f(x).

    The sparsity comes from the threshold, the paper's α, since the KL pushes small means up. A weight under it gets no
    gradient, so all start positive. The shapes start at 5 and stay above 0.1, which keeps draws and gradients finite.
    """

    weight_threshold: Tensor
    feature_threshold: Tensor

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        weight_threshold: float = 0.0,
        feature_threshold: float = 0.0,
        feature_prior: str = "fixed",
        seed: int = 0,
    ) -> None:
        super().__init__()
        if feature_prior not in ("fixed", "input"):
            raise InputError(f"feature_prior must be 'fixed' or 'input', not {feature_prior!r}")
        self.feature_prior = feature_prior
        if min(in_features, num_classes) < 1:
            raise InputError(f"in_features and num_classes must be at least 1, not {in_features} and {num_classes}")
        self._first_thresholds = {"weight_threshold": weight_threshold, "feature_threshold": feature_threshold}
        for name, value in self._first_thresholds.items():
            if not 0 <= value < math.inf:
                raise InputError(f"{name} must be a finite number of at least 0, not {value!r}")
            self.register_buffer(name, torch.empty((), device=device, dtype=dtype))
        self.in_features, self.out_features = in_features, num_classes
        self._refuse_to_start_dead(in_features**-0.5)

        def parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        self.weight = parameter(num_classes, in_features)
        self.bias = parameter(num_classes) if bias else None
        # Each shape is the softplus of an affine function of the means.
        self.feature_shape_weight, self.feature_shape_bias = parameter(in_features), parameter(1)
        self.weight_shape_weight, self.weight_shape_bias = parameter(num_classes), parameter(1)
        self._seed, self._draws_made = seed, 0
        self._last_posteriors: tuple[Weibull, Weibull] | None = None
        if not self.weight.is_meta:
            self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self, seed: int | None = None) -> None:
        """Start again, from a new seed if one is given. The weights are the same on every device."""
        self._seed, self._draws_made, bound = self._seed if seed is None else seed, 0, self.in_features**-0.5
        # The positive half of nn.Linear's range: a weight that starts under the threshold never gets a gradient.
        first = bound * torch.rand(self.weight.shape, generator=seeded_generator(self._seed, "BNDL"), device="cpu")
        self._refuse_to_start_dead(first.max().item())
        self.weight.copy_(first)
        if self.bias is not None:
            self.bias.fill_(bound)
        for name, value in self._first_thresholds.items():
            self.get_buffer(name).fill_(value)
        self.feature_shape_weight.zero_()
        self.weight_shape_weight.zero_()
        for shape_bias in self.feature_shape_bias, self.weight_shape_bias:
            shape_bias.fill_(math.log(math.expm1(_FIRST_SHAPE - _SMALLEST_SHAPE)))

    def forward(self, features: Tensor) -> Tensor:
        """Logits `[..., num_classes]`: one draw in training mode, and their mean in eval mode."""
        if not self.training:
            return linear(self.mean_features(features), self.mean_weight(), self._mean_bias())
        self._last_posteriors = self._posteriors(features)
        return self._draw(*self._last_posteriors)

    def sample(self, features: Tensor, draws: int = 20) -> Tensor:
        """Independent draws of the logits, `[draws, ..., num_classes]`, in either mode."""
        if draws < 1:
            raise InputError(f"draws must be at least 1, not {draws}")
        posteriors = self._posteriors(features)
        return torch.stack([self._draw(*posteriors) for _ in range(draws)])

    def kl_loss(self, weight: float | Literal["elbo"] = AUTHORS_KL_WEIGHT, *, num_data: int | None = None) -> Tensor:
        """The KL terms of the last batch that was seen in training mode. KL(θ) is the mean over its examples.

        A number gives the authors' weight · (KL(θ) + KL(Φ) / in_features). "elbo" gives KL(θ) + KL(Φ) / num_data,
        which with the mean cross-entropy is minus the evidence lower bound per example.
        """
        if self._last_posteriors is None:
            raise RuntimeError("kl_loss needs a batch: call the layer in training mode first")
        if weight == "elbo":
            if num_data is None or num_data < 1:
                raise InputError(f"the ELBO needs num_data, the number of training examples, not {num_data!r}")
            factors = 1.0, 1 / num_data
        elif isinstance(weight, str) or not 0 <= weight < math.inf:
            raise InputError(f"weight must be 'elbo' or a finite number of at least 0, not {weight!r}")
        else:
            factors = weight, weight / self.in_features
        theta, phi = self._last_posteriors
        of_theta = theta.kl_from_own_mean() if self.feature_prior == "input" else theta.kl()
        return factors[0] * of_theta.sum(-1).mean() + factors[1] * phi.kl().sum()

    def mean_features(self, features: Tensor) -> Tensor:
        """The posterior mean of θ, the non-negative features that the layer decides on."""
        if features.shape[-1:] != (self.in_features,):
            raise InputError(f"features must have the shape [..., {self.in_features}], not {list(features.shape)}")
        return (features - self.feature_threshold).relu()

    def mean_weight(self) -> Tensor:
        """The posterior mean of Φ, as `[num_classes, in_features]` like `nn.Linear.weight`."""
        return (self.weight - self.weight_threshold).relu()

    @torch.no_grad()
    def explain(self, features: Tensor, offsets: Tensor | None = None) -> Tensor:
        """The fewest features that make each prediction: their evidence θ Φ, as `[..., in_features]`, and 0 for others.

        With its bias, they alone lift the predicted class above the whole logit of every other class. If the bias does
        that by itself, there are none. `offsets` are any further terms that you add to the classes' logits.
        """
        theta, phi = self.mean_features(features), self.mean_weight()
        logits = linear(theta, phi, self._mean_bias()) + (0 if offsets is None else offsets)
        top, classes = logits.topk(min(2, self.out_features))
        evidence = theta * phi[classes[..., 0]]
        ascending, order = evidence.sort(stable=True)
        needed = ascending.cumsum(-1) >= top[..., :1] - top[..., -1:]  # the weakest go, as far as the margin allows
        return evidence * needed.scatter(-1, order, needed)

    def density(self) -> float:
        """The fraction of the weights that are not exactly zero."""
        return int(self.mean_weight().count_nonzero()) / self.weight.numel()

    @torch.no_grad()
    def prune(self, density: float) -> None:
        """Raise `weight_threshold` until at most this fraction of the weights is left. It is never lowered."""
        self.weight_threshold.clamp_(min=threshold_for(self.weight, density))

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, num_classes={self.out_features}, bias={self.bias is not None}"

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self._seed, self._draws_made], device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self._seed, self._draws_made = map(int, state.tolist())

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves the last batch behind, since an autograd graph cannot be copied."""
        return self.__dict__ | {"_last_posteriors": None}

    def _posteriors(self, features: Tensor) -> tuple[Weibull, Weibull]:
        theta, phi = self.mean_features(features), self.mean_weight()
        return (
            _weibull(theta, (theta @ self.feature_shape_weight).unsqueeze(-1) + self.feature_shape_bias),
            _weibull(phi, self.weight_shape_weight @ phi + self.weight_shape_bias),
        )

    def _draw(self, theta: Weibull, phi: Weibull) -> Tensor:
        # A count, unlike a generator's state, can be saved on one device and loaded on another.
        generator = seeded_generator(self._seed, f"BNDL draw {self._draws_made}", self.weight.device)
        self._draws_made += 1
        features, weight = (each.draw(generator).to(self.weight.dtype) for each in (theta, phi))
        return linear(features, weight, self._mean_bias())

    def _mean_bias(self) -> Tensor | None:
        return None if self.bias is None else (self.bias - self.weight_threshold).relu()

    def _refuse_to_start_dead(self, largest_weight: float) -> None:
        if (threshold := self._first_thresholds["weight_threshold"]) >= largest_weight:
            raise InputError(
                f"a weight threshold of {threshold:g} would kill the whole layer, whose weights for "
                f"{self.in_features} features start below {largest_weight:.3g}: choose a lower one"
            )


def threshold_for(values: Tensor, density: float) -> Tensor:
    """The lowest threshold that at most this fraction of the values exceed, or 0 if all of them may."""
    if not 0 < density <= 1:
        raise InputError(f"density must be above 0 and at most 1, not {density!r}")
    kept = math.floor(round(density * values.numel(), 6))
    if not kept:
        raise InputError(f"a density of {density:g} would kill all {values.numel()} weights: choose a higher one")
    return values.flatten().kthvalue(values.numel() - kept).values if kept < values.numel() else values.new_zeros(())


def _weibull(mean: Tensor, raw_shape: Tensor) -> Weibull:
    precision = torch.promote_types(mean.dtype, torch.float32)  # half precision holds neither the tails nor the floors
    return Weibull(mean.to(precision), softplus(raw_shape.to(precision)) + _SMALLEST_SHAPE)
