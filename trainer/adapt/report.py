"""The report of `adapt`: each language before and after, as JSON, a table and a picture."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from unicoder.trainer.adapt.choice import LEAST_COSINE, SOURCE, Candidate
from unicoder.trainer.adapt.scores import Scores
from unicoder.trainer.base.console import table
from unicoder.trainer.runtime.run_folder import outputs_of

FORMAT, FILES = 1, ("report.json", "report.md", "report.png")
MOMENTS, TEXTS = ("before", "after"), ("sentences", "long_texts")
COLUMNS = {  # each one's title and format
    "tokens_a_word": ("tokens a word", ".2f"),
    "unknown_percent": ("unknown, %", ".1f"),
    "retrieval": ("retrieval, %", ".1f"),
}
Report = dict[str, Any]


def report_on(
    candidates: Sequence[Candidate], delivered: Candidate, new: Collection[str], **facts: object
) -> Report:
    """The first of the `candidates` is the source."""
    moments = dict(zip(MOMENTS, (candidates[0].scores, delivered.scores), strict=True))
    languages = {}
    for language in sorted(delivered.scores.long_texts, key=lambda each: (each not in new, each)):
        figures = {moment: _figures(scores, language) for moment, scores in moments.items()}
        cosines = delivered.scores.cosines(candidates[0].scores, language)
        languages[language] = {
            "new": language in new,
            **{name: {moment: figures[moment][name] for moment in MOMENTS} for name in COLUMNS},
            "cosine": None if language in new else dict(zip(TEXTS, cosines, strict=True)),
        }
    tried = [
        {
            "name": each.name,
            "retrieval": fmean(each.scores.retrieval.values()),
            "loss": each.scores.loss,
            "fault": each.fault,
        }
        for each in candidates
    ]
    pairs = {"-".join(family): len(x.vectors) for family, (x, _) in delivered.scores.sides.items()}
    return {
        "format": FORMAT,
        **facts,
        "delivered": delivered.name,
        "held_out_pairs": pairs,
        "languages": languages,
        "candidates": tried,
    }


def _figures(scores: Scores, language: str) -> dict[str, float]:
    side = scores.of(language)
    return {
        "tokens_a_word": side.tokens / max(1, side.words),
        "unknown_percent": 100 * side.unknown / max(1, side.tokens),
        "retrieval": fmean(v for family, v in scores.retrieval.items() if language in family),
    }


def describe(report: Report, style: str = "plain") -> str:
    languages = [
        [
            language + " (new)" * own["new"],
            *(
                " → ".join(f"{own[name][moment]:{form}}" for moment in MOMENTS)
                for name, (_, form) in COLUMNS.items()
            ),
            *(f"{own['cosine'][text]:.3f}" if own["cosine"] else "" for text in TEXTS),
        ]
        for language, own in report["languages"].items()
    ]
    tried = [
        [
            each["name"],
            f"{each['retrieval']:.1f}",
            f"{each['loss']:.3f}",
            "delivered" if each["name"] == report["delivered"] else each["fault"] or "",
        ]
        for each in report["candidates"]
    ]
    titles = [title for title, _ in COLUMNS.values()]
    parts = [
        table(["held out", *titles, "cosine: sentences", "long texts"], languages, style),
        f"Retrieval is among up to {max(report['held_out_pairs'].values())} held-out pairs. "
        "The cosine is between a text's vector before and after.",
        table(["candidate", "retrieval, %", "loss", ""], tried, style),
    ]
    if report["delivered"] == SOURCE:
        parts.append(
            "No trained model did better without harm, so the source is delivered as it was. "
            "More pairs, or more --minutes, may help."
        )
    return "\n\n".join(parts)


def read(run: Path) -> Report:
    """Returns a run's report, which is empty until it has delivered a model."""
    return json.loads(path.read_bytes()) if (path := run / FILES[0]).exists() else {}


def write(report: Report, run: Path) -> None:
    outputs = outputs_of(run)
    with outputs.writing(FILES[2]) as draft:
        _draw(report, draft)
    outputs.write_text(FILES[1], f"{describe(report, 'pipe')}\n\n![]({FILES[2]})\n")
    outputs.write_text(FILES[0], json.dumps(report, indent=1) + "\n")


def _draw(report: Report, path: Path) -> None:
    from matplotlib.figure import Figure

    languages = report["languages"]
    figure = Figure((11, 1.6 + 0.4 * len(languages)), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    for axes, name in zip(panels, ("tokens_a_word", "retrieval", "cosine"), strict=True):
        keys = TEXTS if name == "cosine" else MOMENTS
        colours = ("seagreen", "darkseagreen") if name == "cosine" else ("silver", "steelblue")
        shown = {at: own[name] for at, own in enumerate(languages.values()) if own[name]}
        for key, colour, shift in zip(keys, colours, (-0.2, 0.2), strict=True):
            places, values = [at + shift for at in shown], [each[key] for each in shown.values()]
            bars = axes.barh(places, values, 0.4, color=colour, label=key.replace("_", " "))
            axes.bar_label(bars, fmt="%.3g", padding=2, fontsize=8)
        axes.set_title(COLUMNS[name][0] if name in COLUMNS else "cosine with the source's vector")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=2, ncols=2)
        axes.margins(x=0.12)
    lowest = min(min(own["cosine"].values()) for own in languages.values() if own["cosine"])
    panels[2].set_xlim(left=min(lowest, LEAST_COSINE) - 0.03)
    panels[0].set_yticks(range(len(languages)), list(languages))
    panels[0].invert_yaxis()
    figure.savefig(path, format="png", dpi=100)
