"""The settings that follow from the data and the model: the length, the shares and the rate."""

from collections import defaultdict
from math import inf
from typing import Any

from unicoder.trainer.data.example import STREAM_LENGTH
from unicoder.trainer.data.manifest import Manifest
from unicoder.trainer.data.order import capped
from unicoder.trainer.data.plan import SET_SIZE
from unicoder.trainer.objectives import OBJECTIVES
from unicoder.trainer.settings.presets import PRESETS
from unicoder.trainer.settings.pretrain import LARGEST_SET, PretrainSettings

SHARES = {"contrastive": 2.0}
LOSS_WEIGHTS = {"wr": 0.3, "pc": 0.3, "contrastive": 0.15}  # at 1, they swamp the masked losses
EPOCHS, FEWEST_STEPS = 32, 20  # of a run whose length is not given
LEEWAY = 1.5  # in any run, a part of the text may be read this many times as often as the whole

# The peak rate at that width, length and batch, by optimiser: from scratch, and from a model.
RATES = {"muon": (1.2e-2, 5e-4), "adam": (3e-3, 2.5e-4)}
WIDTH, STEPS, SHORTEST, BATCH = 128, 400, 100, 56
# Our Muon's update has a spectral norm of 0.2 · √width · rate, which μP's spectral condition holds
# constant. The exponent of the length is that of Bjorck and others (2025).
WIDTH_EXPONENT, LENGTH_EXPONENT = -0.5, -0.32
WARMUP_SHARE, LONGEST_WARMUP = 0.075, 2_000
EVALUATIONS, EVAL_EVERY = 10, (100, 1_000)  # the number in a run; limits on the steps between


def completed(settings: PretrainSettings, manifest: Manifest) -> PretrainSettings:
    """Fills in each setting that was not given. The objectives must be chosen already."""
    given = settings.model_fields_set

    def fill(**values: Any) -> PretrainSettings:
        return settings.model_copy(update={k: v for k, v in values.items() if k not in given})

    shares, weights = dict(settings.shares), dict(settings.loss_weights)
    if settings.defaults == "fast":
        usual = {name: SHARES.get(name, 1.0) for name in settings.objectives}
        settings = settings.model_copy(update={"shares": usual | shares})
    steps = round(EPOCHS * sum(_steps_an_epoch(settings, manifest).values()))
    settings = fill(steps=min(max(steps, FEWEST_STEPS), PRESETS[settings.model].steps))
    settings = fill(planned_steps=settings.steps)
    if settings.defaults == "fast":
        for name, scale in _repetition_scales(settings, manifest).items():
            scale = 1 if name in shares else scale
            shares[name] = _rounded(settings.shares[name] * scale)
            # A mean over fewer targets is noisier, so it must count for less.
            weights.setdefault(name, _rounded(LOSS_WEIGHTS.get(name, 1) * scale**0.5))
        settings = settings.model_copy(update={"shares": shares, "loss_weights": weights})
    steps = settings.planned_steps
    return fill(
        lr=_peak_rate(settings),
        warmup=min(round(WARMUP_SHARE * steps), LONGEST_WARMUP),
        eval_every=min(max(steps // EVALUATIONS, EVAL_EVERY[0]), EVAL_EVERY[1]),
        contrastive_pairs=_set_size(settings),
    )


def _peak_rate(settings: PretrainSettings) -> float:
    rate = RATES[settings.optimizer][bool(settings.init_from)]
    rate *= (settings.hidden / WIDTH) ** WIDTH_EXPONENT
    rate *= (max(settings.planned_steps, SHORTEST) / STEPS) ** LENGTH_EXPONENT
    # A smaller batch is noisier. A larger one might bear a higher rate, which has not been tried.
    return _rounded(rate * min(settings.batch_size / BATCH, 1) ** 0.5)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _set_size(settings: PretrainSettings) -> int:
    """Returns the pairs in a contrastive set. One set of all a step's pairs works best.

    The paper's defaults have sets of `SET_SIZE`, if the batch can hold them.
    """
    alone = settings.schedule == "alternate" or settings.objectives == ["contrastive"]
    size = settings.batch_size
    share = size * _fractions(settings).get("contrastive", 0)
    if settings.defaults == "paper":
        sets = max(1, round(share / SET_SIZE))
        fits = not size % SET_SIZE if alone else sets * SET_SIZE < size
        if fits or "contrastive" not in settings.objectives:
            return SET_SIZE
    if alone:
        return min(max(size, 2), LARGEST_SET)
    return max(min(round(share), size - 1, LARGEST_SET), 2)


def _fractions(settings: PretrainSettings) -> dict[str, float]:
    shares = {name: settings.shares.get(name, 1) for name in settings.objectives}
    return {name: share / sum(shares.values()) for name, share in shares.items()}


def draws_a_step(settings: PretrainSettings) -> dict[str, float]:
    """Returns the examples that each objective uses in a step, as a shard's index counts them."""
    draws = {}
    for name, fraction in _fractions(settings).items():
        objective, longer = OBJECTIVES[name], settings.sequence_length / STREAM_LENGTH
        draws[name] = settings.batch_size * fraction
        if objective.streams:  # a document may be too short to fill a longer sequence
            draws[name] *= longer if objective.kind == "mono" else min(1, longer)
        if objective.kind == "parallel":  # a short pair is taken whenever it is drawn
            draws[name] *= settings.shortest_of
    return draws


def _epochs_a_step(settings: PretrainSettings, manifest: Manifest) -> dict[str, float]:
    """Returns the share of each kind of text that a step reads, over all of its objectives."""
    epochs = defaultdict[str, float](float)
    for name, draws in draws_a_step(settings).items():
        objective = OBJECTIVES[name]
        units = sum(map(objective.size, objective.groups(manifest)))
        epochs[objective.kind] += draws / units
    return epochs


def _steps_an_epoch(settings: PretrainSettings, manifest: Manifest) -> dict[str, float]:
    """Returns the steps that would read each kind of text once, if it had the whole batch."""
    shares = _fractions_by_kind(settings)
    return {kind: shares[kind] / each for kind, each in _epochs_a_step(settings, manifest).items()}


def _fractions_by_kind(settings: PretrainSettings) -> dict[str, float]:
    by_kind = defaultdict[str, float](float)
    for name, fraction in _fractions(settings).items():
        by_kind[OBJECTIVES[name].kind] += fraction
    return by_kind


def _most_upsampling(settings: PretrainSettings, epochs_a_step: float) -> float:
    """Returns how many times as often as the whole text any part of it may be read."""
    return max(settings.max_epochs / (settings.planned_steps * epochs_a_step), LEEWAY)


def _repetition_scales(settings: PretrainSettings, manifest: Manifest) -> dict[str, float]:
    """Returns the factor, up to 1, that keeps each objective's text within `max_epochs`."""
    wanted, sizes = _fractions_by_kind(settings), [*_steps_an_epoch(settings, manifest).values()]
    most = _most_upsampling(settings, 1 / sum(sizes)) if settings.max_epochs else inf
    allowed = zip(wanted, capped([*wanted.values()], sizes, most), strict=True)
    scales = {kind: share / wanted[kind] for kind, share in allowed}
    highest = max(scales.values())
    return {name: scales[OBJECTIVES[name].kind] / highest for name in settings.objectives}


def upsampling_limits(settings: PretrainSettings, manifest: Manifest) -> dict[str, float]:
    """Returns, by kind of text, how many times its natural share a language may have."""
    epochs = _epochs_a_step(settings, manifest) if settings.max_epochs else {}
    return {kind: _most_upsampling(settings, each) for kind, each in epochs.items()}
