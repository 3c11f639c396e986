"""Warnings about settings under which pre-training runs, but cannot learn what was meant."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from unicoder.trainer.data.example import LONGEST_SIDE
from unicoder.trainer.data.manifest import Group, Manifest
from unicoder.trainer.data.plan import language_mixture
from unicoder.trainer.objectives import OBJECTIVES
from unicoder.trainer.pretrain.budget import draws_a_step, upsampling_limits
from unicoder.trainer.settings.phases import phases
from unicoder.trainer.settings.pretrain import PretrainSettings

MANY_EPOCHS = 100


def epochs_by_language(manifest: Manifest, settings: PretrainSettings) -> dict[str, float]:
    """Says how often the whole run reads each language's tokens, on average, highest first."""
    read, sizes = defaultdict[str, float](float), defaultdict[str, dict[str, float]](dict)
    limits = upsampling_limits(settings, manifest)
    for name, draws in draws_a_step(settings).items():
        objective = OBJECTIVES[name]
        groups = objective.groups(manifest)
        for group, share in zip(groups, _mean_shares(groups, settings, limits), strict=True):
            passes = settings.steps * draws * share / objective.size(group)
            tokens = group.tokens / len(group.languages)
            for language in group.languages:
                sizes[language][f"{group.kind} {group.name}"] = tokens
                read[language] += passes * tokens
    epochs = {language: read[language] / sum(sizes[language].values()) for language in read}
    return dict(sorted(epochs.items(), key=lambda item: -item[1]))


def _mean_shares(
    groups: list[Group], settings: PretrainSettings, limits: Mapping[str, float]
) -> list[float]:
    alphas = phases(settings.alpha, settings.steps)
    shares = [
        language_mixture(groups, alpha, settings.language_shares, limits).shares
        for alpha in alphas.values()
    ]
    return list(np.average(shares, axis=0, weights=np.diff([*alphas, settings.steps + 1])).tolist())


def repetition(epochs: Mapping[str, float]) -> Iterator[str]:
    if often := [f"{name} {count:,.0f}" for name, count in epochs.items() if count >= MANY_EPOCHS]:
        more = f", and {len(often) - 5} more" if len(often) > 5 else ""
        yield (
            "some languages are read so many times that they may be learnt by heart "
            f"({', '.join(often[:5])}{more}); "
            "add text, lower --steps, or raise --alpha to draw small languages less"
        )


def long_pairs(manifest: Manifest, objectives: list[str]) -> str:
    """Counts the pairs that training cuts, for the end of the line on the data."""
    has_pairs = any(OBJECTIVES[name].kind == "parallel" for name in objectives)
    count = sum(group.long_pairs for group in manifest.groups) if has_pairs else 0
    return f"; {count:,} pair(s) are cut to {LONGEST_SIDE} tokens a side" if count else ""


def without_effect(settings: PretrainSettings) -> Iterator[str]:
    """Warns of settings for an objective that the run does not train."""
    if settings.link_weight and "contrastive" not in settings.objectives:
        yield "--link-weight is set for contrastive, which --objectives does not include"
    named = {"--shares": settings.shares, "--loss-weights": settings.loss_weights}
    for flag, names in named.items():
        if unused := [name for name in names if name not in settings.objectives]:
            yield f"{flag} is set for {', '.join(unused)}, which --objectives does not include"
