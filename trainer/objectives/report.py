"""Describes a prepared corpus for people: counts, sampling shares and decoded examples."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.example import Example, Segment
from unicoder.trainer.data.manifest import Manifest
from unicoder.trainer.data.plan import ExampleId, ExampleStreams, language_mixture
from unicoder.trainer.objectives import OBJECTIVES, objectives_named


def counts(manifest: Manifest, alpha: float) -> dict[str, Any]:
    """Returns a corpus's sizes by language and group, and each group's share of an objective."""
    shares = {}
    for name, objective in OBJECTIVES.items():
        if groups := objective.groups(manifest):
            mixture = language_mixture(groups, alpha)
            shares[name] = {g.name: 100 * s for g, s in zip(groups, mixture.shares, strict=True)}
    return {
        "languages": manifest.languages,
        "vocab_size": manifest.vocab_size,
        "by_language": _by_language(manifest),
        "groups": [
            asdict(replace(group, train=(), held_out=()))
            | {"train": len(group.train), "held_out": len(group.held_out)}
            for group in manifest.groups
        ],
        "alpha": alpha,
        "shares": shares,
    }


def _by_language(manifest: Manifest) -> dict[str, dict[str, float]]:
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    for group in manifest.groups:
        for language, side in zip(group.languages, group.sides, strict=False):
            sums[language].update(asdict(side), sentences=group.sentences)
    return {
        language: {
            "sentences": total["sentences"],
            "tokens": total["tokens"],
            "tokens_a_word": total["tokens"] / max(1, total["words"]),
            "unknown_percent": 100 * total["unknown"] / max(1, total["tokens"]),
        }
        for language, total in sorted(sums.items())
    }


def decoded_examples(
    dataset: Dataset, objectives: Sequence[str], count: int = 2
) -> dict[str, list[str]]:
    """Returns `count` examples of each objective as text, just as the model will see them."""
    examples = ExampleStreams(
        dataset, objectives_named(objectives), dataset.manifest.languages, seed=0
    )
    decoded = {}
    for number, (name, groups) in enumerate(zip(objectives, examples.groups, strict=True)):
        ids = [ExampleId(number, n % len(groups), n // len(groups)) for n in range(count)]
        decoded[name] = [_decode(examples[each], dataset) for each in ids]
    return decoded


def _decode(example: Example, dataset: Dataset) -> str:
    decode = dataset.tokenizer.decode

    def show(segment: Segment) -> str:
        return f"[{dataset.manifest.languages[segment.language]}] {decode(segment.tokens)}"

    text = " ".join(map(show, example.segments))
    if example.recover_from:
        return f"from:    {show(example.recover_from)}\npredict: {text}"
    if example.separate:
        return f"match:   {text}"
    if example.label is not None:
        return f"input:   {text}\npredict: {'same' if example.label else 'different'} meaning"
    answers = " | ".join(decode([token]) for token in example.target_tokens)
    return f"input:   {text}\npredict: {answers}"
