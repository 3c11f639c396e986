"""Whether a run is learning: its held-out figures, with the worst languages first."""

import math
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any

WORST_SHOWN = 3


def held_out(step: int, values: Mapping[str, Any]) -> dict[str, Any] | None:
    """Gathers the figures from a line of metrics, or returns None if it has no evaluation."""
    if not ({"eval/loss", "eval/retrieval"} & values.keys()):
        return None
    losses, by_language, pairs = {}, defaultdict[str, dict[str, float]](dict), {}
    baseline, unigram = {}, defaultdict[str, dict[str, Any]](dict)
    for key, value in values.items():
        value = value if value is not None and math.isfinite(value) else None
        match key.split("/"):
            case ["eval", "loss", objective]:
                losses[objective] = value
            case ["eval", "baseline", objective]:
                baseline[objective] = value
            case ["eval", "baseline", objective, language]:
                unigram[objective][language] = value
            case ["eval", "retrieval", pair]:
                pairs[pair] = value or 0
            case ["eval", objective, language] if objective != "accuracy" and value is not None:
                by_language[objective][language] = value
    shown, first = next(iter(by_language.items()), ("", {}))  # objectives cannot be averaged
    languages = {
        name: {"loss": first[name], "baseline": unigram[shown].get(name)}
        for name in sorted(first, key=lambda name: -first[name])
    }
    tags = list(dict.fromkeys(tag for each in by_language.values() for tag in each))
    for language in tags:  # a tag may itself have a hyphen
        names = {name for tag in tags for name in (f"{language}-{tag}", f"{tag}-{language}")}
        if own := [value for pair, value in pairs.items() if pair in names]:
            languages.setdefault(language, {})["retrieval"] = fmean(own)
    return {
        "step": step,
        "loss": losses or {"labels": values.get("eval/loss")},
        "baseline": baseline,
        "retrieval": values.get("eval/retrieval"),
        "pairs": dict(sorted(pairs.items(), key=lambda item: item[1])),
        "languages": languages,
    }


def held_out_lines(now: dict[str, Any] | None, first: dict[str, Any] | None) -> dict[str, str]:
    """Describes the loss and the retrieval, which stands beside that of the `first` evaluation."""
    if not now:
        return {"held-out loss": "none yet"}
    step = f"at step {now['step']:,}"
    losses = {name: row["loss"] for name, row in now["languages"].items() if "loss" in row}
    notes = {name: f" (from counts {loss:.3f})" for name, loss in now["baseline"].items()}
    lines = {"held-out loss": f"{step}: {_listed(now['loss'], 3, notes)}{_worst(losses, 2)}"}
    if now["retrieval"] is not None:
        before = ""
        if first and first["step"] < now["step"] and first["retrieval"] is not None:
            before = f" ({first['retrieval']:.1f}% at step {first['step']:,})"
        lines["retrieval"] = f"{step}: {now['retrieval']:.1f}%{before}{_worst(now['pairs'], 1)}"
    return lines


def _listed(values: Mapping[str, float | None], digits: int, notes: Mapping[str, str] = {}) -> str:
    shown = {k: "not finite" if v is None else f"{v:.{digits}f}" for k, v in values.items()}
    return ", ".join(f"{name} {value}{notes.get(name, '')}" for name, value in shown.items())


def _worst(values: Mapping[str, float], digits: int) -> str:
    worst = dict(list(values.items())[:WORST_SHOWN])
    return f"; worst: {_listed(worst, digits)}" if len(values) > 1 else ""
