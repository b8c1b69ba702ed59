"""A run's settings. Each field is also a flag of `classify`, with the help given here."""

import math
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, NamedTuple

from ...support.errors import InputError
from ...support.settings import (
    ABOVE_ZERO,
    BELOW_ONE,
    INSIDE,
    MAIN,
    NON_NEGATIVE,
    POSITIVE,
    SEED,
    TEXT,
    flag,
    number,
    one_of,
    setting,
    whole,
)
from ..runner.settings import PAGES, SchemaSettings
from .presets import PRESETS

# Each model's default step for psgld and rmsprop. Deep stacks without BatchNorm need smaller ones.
MODEL_STEPS = {
    "fnn": 1e-3,
    "lenet": 1e-3,
    "4-cnn": 1e-3,
    "5-cnn": 5e-4,
    "5-cnn-bn": 5e-4,
    "vol-cnn": 3e-4,
    "view-cnn": 3e-4,
    "vgg-b": 1e-4,
    "vgg-b-bn": 1e-3,
    "resnet-18": 1e-3,
}
PLAIN_STEP = 0.1
COLD = "1/N"
AUTO, LEARNED = "auto", "learned"
ELBO = "elbo"
PUBLISHED_DROPOUT = 0.5

# What the data choose among. The first of each is the usual one for images.
_VARIANCES = 0.3, 0.03, 0.003, 0.0003
_TEMPERATURES = COLD, 0.1, 0.3, 1.0
# A learned prior mixes better in narrower layers, and rows with fewer features than this need no wider ones.
_NARROW = 100
_STEPS_OF_A_DEFAULT_RUN = 10_000
_DEFAULT_SAMPLES = 30
_DEFAULT_BURN_IN = 1 / 3  # of the run
_LONGEST_BURN_IN = 3 / 4
_DEFAULT_BLOCKS = 4
# However short the run, a network needs about this many steps before decay or averaging does it any good.
_STEPS_TO_LEARN = 150
_FEWEST_SAMPLES_OF_A_CUT_PRESET = 10
_PRUNING = 1 / 2  # of the run
# A BNDL cannot subtract, so frozen features need a layer that learns to make evidence of them. Its authors' is square.
_ADAPTER = (256,)


class Method(NamedTuple):
    preconditioned: bool
    samples: bool


METHODS = {
    "psgld": Method(preconditioned=True, samples=True),
    "sgld": Method(preconditioned=False, samples=True),
    "rmsprop": Method(preconditioned=True, samples=False),
    "sgd": Method(preconditioned=False, samples=False),
    # These differ in their last layer or in how they predict, and all train as rmsprop does.
    **dict.fromkeys(["bndl", "linear", "l1", "mc-dropout"], Method(preconditioned=True, samples=False)),
}
# Settings that only some methods take.
METHODS_OF = {
    "density": ("bndl", "l1"),
    "weight_threshold": ("bndl",),
    "feature_threshold": ("bndl",),
    "kl_weight": ("bndl",),
    "feature_prior": ("bndl",),
}
_OF_A_BACKBONE = "backbone", "backbone_size", "backbone_precision"


_BACKBONE = TEXT._replace(
    wording="a model's name or a folder", holds=lambda value: isinstance(value, str | PathLike) and value != ""
)
_NETWORK, _STEPS, _DATA, _HEAD, _FROZEN = "the network", "training", "the data", "the last layer", "a backbone"


@dataclass(frozen=True, kw_only=True)
class ClassifySettings(SchemaSettings):
    """`resolved` fills in what depends on the size of the data."""

    model: str = setting("fnn", one_of(MODEL_STEPS), ", ".join(MODEL_STEPS), MAIN)
    method: str = setting(
        "psgld",
        one_of(METHODS),
        "psgld and sgld sample; rmsprop and sgd are them without noise; bndl is a sparse Bayesian last layer, and "
        "linear, l1 and mc-dropout are its baselines",
        MAIN,
    )
    width: float = setting(1.0, number(1e-3, 1e3), "factor on every layer", _NETWORK)
    hidden_sizes: tuple[int, ...] | None = setting(
        None,
        whole(1, 10**6).several(),
        "the dense layers' widths (default: the model's, but 100 100 where fnn samples under 100 features)",
        _NETWORK,
    )
    dropout: float = setting(
        0.0,
        BELOW_ONE,
        "rate after dense layers, and 0.4 of it near the input; alone it means 0.5",
        _NETWORK,
        nargs="?",
        const=PUBLISHED_DROPOUT,
    )
    epochs: int | None = setting(
        None, whole(1, 10**6), "passes over the data (default: about 10,000 steps, but 20 to 100 epochs)", MAIN
    )
    batch_size: int | None = setting(
        None, whole(1, 2**31), "examples in a step (default: a twentieth of the data, but 16 to 100)", _STEPS
    )
    step_size: float | None = setting(
        None, POSITIVE, "at the start (default: 0.1 for sgld and sgd, else 1e-4 to 1e-3 by model)", _STEPS
    )
    halve_every: float | None = setting(
        None,
        POSITIVE,
        "between halvings of the step (default: a quarter of the run, or 150 steps)",
        _STEPS,
        metavar="EPOCHS",
    )
    burn_in: float | None = setting(
        None,
        NON_NEGATIVE,
        "before sampling starts (default: a third of the run, or 150 steps)",
        _STEPS,
        metavar="EPOCHS",
    )
    thinning: float | None = setting(
        None, POSITIVE, "between samples, such as 2 or 1/6 (default: for 30 samples)", _STEPS, metavar="EPOCHS"
    )
    prior_variance: float | str = setting(
        AUTO,
        POSITIVE.or_word(LEARNED).or_word(AUTO),
        f"of every weight's Gaussian prior; {LEARNED} samples its scales with the weights; {AUTO} lets the data choose",
        _STEPS,
    )
    temperature: float | str = setting(
        AUTO,
        NON_NEGATIVE.or_word(COLD).or_word(AUTO),
        f"1 samples the posterior; {COLD} follows the authors' code; {AUTO} lets the data choose",
        _STEPS,
    )
    seed: int = setting(0, SEED, "seeds the weights, batches, dropout and noise", MAIN)
    label: str | None = setting(None, TEXT, "a CSV's label column", _DATA, metavar="COLUMN")
    image_size: int | None = setting(None, whole(1, 4096), "resize image files to this side", _DATA)
    pages: str | None = setting(
        None, one_of(PAGES), "read the pages of a TIFF file as examples, or only the first", _DATA, metavar="CHOICE"
    )
    test_fraction: float = setting(0.2, INSIDE, "held out where the data have no test set", _DATA)
    density: float | None = setting(
        None,
        ABOVE_ZERO,
        "bndl and l1: the share of the last layer's weights to keep (default: 0.1, but at least 16 a class)",
        _HEAD,
    )
    weight_threshold: float | None = setting(
        None, NON_NEGATIVE, "bndl: prune at this fixed value, not to a --density", _HEAD
    )
    feature_threshold: float | None = setting(
        None, NON_NEGATIVE, "bndl: features below it are zero (default: 0)", _HEAD
    )
    kl_weight: float | str | None = setting(
        None,
        NON_NEGATIVE.or_word(ELBO),
        f"bndl: a factor on the KL, or {ELBO} for the true bound (default: the authors' 1e-6)",
        _HEAD,
    )
    feature_prior: str | None = setting(
        None,
        one_of(["fixed", "input"]),
        "bndl: fixed (default) is Gamma(1, 1), as in the authors' code; input is their slides' Gamma(f(x), 1)",
        _HEAD,
    )
    backbone: str | None = setting(
        None,
        _BACKBONE,
        "train only a head, on this frozen Hugging Face model or folder, such as microsoft/resnet-50",
        _FROZEN,
    )
    backbone_size: int | None = setting(
        None, whole(1, 1024), "the side at which it sees images (default: its own)", _FROZEN
    )
    backbone_precision: str | None = setting(
        None,
        one_of(["float32", "bfloat16"]),
        "float32 (default), or bfloat16, which recent hardware runs faster",
        _FROZEN,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, methods in METHODS_OF.items():
            if getattr(self, name) is not None and self.method not in methods:
                raise InputError(
                    f"{flag(name)} is for --method {' or '.join(methods)}, not {self.method}: leave it out"
                )
        if self.prior_variance == LEARNED and not self._is_warm:
            raise InputError(
                f"--prior-variance {LEARNED} needs psgld or sgld, at a --temperature other than 0 or {COLD}: "
                "leave it out"
            )
        if self.density is not None and self.weight_threshold is not None:
            raise InputError("--density and --weight-threshold each set the threshold: give one of them")
        if self.backbone is None and (self.backbone_size or self.backbone_precision):
            raise InputError("--backbone-size and --backbone-precision describe a --backbone: name one")
        if self.backbone is not None and self.model != "fnn":
            raise InputError(f"--backbone takes the place of --model {self.model}: give one of them")

    def stored(self) -> dict[str, Any]:
        """For a config. What is for other methods is left out, so that their settings never rename a run's folder."""
        optional = *METHODS_OF, *_OF_A_BACKBONE
        return {name: value for name, value in super().stored().items() if value is not None or name not in optional}

    @property
    def _is_warm(self) -> bool:
        """Whether there may be noise enough to learn a prior. Without it, the scales would follow an overfit."""
        return METHODS[self.method].samples and self.temperature not in (0, COLD)

    def candidates(self) -> list["ClassifySettings"]:
        """Of resolved settings: one for each choice that is left to the data."""
        found = []
        for temperature in _TEMPERATURES if self.temperature == AUTO else [self.temperature]:
            variances: tuple[float | str, ...] = (self.prior_variance,)
            if self.prior_variance == AUTO and temperature not in (0, COLD):
                variances = (LEARNED,)
            elif self.prior_variance == AUTO:
                variances = _VARIANCES[:1] if self._is_warm else _VARIANCES
            if (self.prior_variance, temperature) != (LEARNED, COLD):
                found += [replace(self, temperature=temperature, prior_variance=each) for each in variances]
        return found

    def resolved(self, examples: int, features: float = math.inf) -> "ClassifySettings":
        method = METHODS[self.method]
        batch_size = self.batch_size or min(100, max(16, examples // 20))
        epochs = self.epochs or min(100, max(20, round(_STEPS_OF_A_DEFAULT_RUN * batch_size / examples)))
        learning = _STEPS_TO_LEARN / count_batches(examples, batch_size)
        burn_in = self.burn_in
        if burn_in is None:
            burn_in = max(epochs * _DEFAULT_BURN_IN, min(learning, epochs * _LONGEST_BURN_IN))
        if method.samples and burn_in >= epochs:
            raise InputError(f"a burn-in of {burn_in:g} epochs leaves none of {epochs} to sample: lower --burn-in")
        hidden_sizes = self.hidden_sizes
        if self.backbone and hidden_sizes is None:
            hidden_sizes = _ADAPTER if self.method == "bndl" else ()
        may_learn = self._is_warm and self.prior_variance in (AUTO, LEARNED)
        if hidden_sizes is None and self.model == "fnn" and may_learn and features < _NARROW:
            hidden_sizes = _NARROW, _NARROW
        return replace(
            self,
            hidden_sizes=hidden_sizes,
            dropout=self.dropout or PUBLISHED_DROPOUT * (self.method == "mc-dropout"),
            backbone_precision=self.backbone and (self.backbone_precision or "float32"),
            epochs=epochs,
            batch_size=batch_size,
            step_size=self.step_size or (MODEL_STEPS[self.model] if method.preconditioned else PLAIN_STEP),
            halve_every=self.halve_every or max(epochs / _DEFAULT_BLOCKS, learning),
            burn_in=burn_in if method.samples else None,
            thinning=(self.thinning or (epochs - burn_in) / _DEFAULT_SAMPLES) if method.samples else None,
            temperature=self.temperature if method.samples else 0.0,
        )


def settings_from(given: dict[str, Any], preset: str | None = None) -> ClassifySettings:
    """The given values override the preset's, which override the defaults."""
    chosen = ClassifySettings.of(given)
    if preset is None:
        return chosen
    published = PRESETS[one_of(PRESETS).checked("--preset", preset)]._asdict()
    published["temperature"] = COLD
    if not METHODS[chosen.method].preconditioned:
        del published["step_size"]  # the tables give pSGLD's
    if chosen.epochs is not None and chosen.epochs < published["epochs"]:
        blocks = min(published["epochs"] / published["halve_every"], _DEFAULT_BLOCKS)
        published["halve_every"] = min(published["halve_every"], chosen.epochs / blocks)
        published["burn_in"] = min(published["burn_in"], chosen.epochs * _DEFAULT_BURN_IN)
        most = (chosen.epochs - published["burn_in"]) / _FEWEST_SAMPLES_OF_A_CUT_PRESET
        published["thinning"] = min(published["thinning"], most)
    return ClassifySettings.of(published | {name: value for name, value in given.items() if value is not None})


@dataclass(frozen=True)
class Schedule:
    """Resolved settings in steps, which count from 1."""

    steps_per_epoch: int
    steps: int
    first_step_size: float
    steps_per_block: int
    sampled_steps: range

    @classmethod
    def of(cls, settings: ClassifySettings, examples: int) -> "Schedule":
        assert settings.epochs and settings.batch_size and settings.step_size and settings.halve_every  # noqa: PT018
        per_epoch = count_batches(examples, settings.batch_size)
        steps = settings.epochs * per_epoch
        # Counted back from the end, so that the last and best weights are always a sample.
        thinning = max(1, round(settings.thinning * per_epoch)) if settings.thinning else steps
        burn_in = min(steps - 1, round((settings.burn_in or 0) * per_epoch))
        block = max(1, round(settings.halve_every * per_epoch))
        return cls(per_epoch, steps, settings.step_size, block, range(steps, burn_in, -thinning)[::-1])

    def step_size(self, step: int) -> float:
        return math.ldexp(self.first_step_size, -((step - 1) // self.steps_per_block))

    def density(self, step: int, last: float) -> float:
        """Zhu and Gupta's (2017) cubic: fast while weights are redundant, and done early so that the rest adapt."""
        return last + (1 - last) * max(0, 1 - step / (_PRUNING * self.steps)) ** 3


def count_batches(examples: int, batch_size: int) -> int:
    """The examples are shared out evenly among so many batches. BatchNorm could not train on a lone one left over."""
    return max(1, min(math.ceil(examples / batch_size), examples // min(batch_size, 2)))
