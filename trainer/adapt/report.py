"""The report of `adapt`: each language before and after, as JSON, a table and a picture."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from unicoder.trainer.adapt.choice import MIN_COSINE, SOURCE, Candidate
from unicoder.trainer.adapt.plan import Plan
from unicoder.trainer.adapt.scores import Scores
from unicoder.trainer.base.console import table
from unicoder.trainer.runtime.run import Run
from unicoder.trainer.runtime.run_folder import outputs_of
from unicoder.trainer.tokenizer.coverage import Tally

FORMAT, FILES = 1, ("report.json", "report.md", "report.png")
TEXTS = ("sentences", "long_texts")
COLUMNS = {  # each one's title and format
    "tokens_a_word": ("tokens a word", ".2f"),
    "unknown_percent": ("unknown, %", ".1f"),
    "retrieval": ("retrieval, %", ".1f"),
}
Report = dict[str, Any]


def report_on(
    run: Run, plan: Plan, candidates: Sequence[Candidate], delivered: Candidate
) -> Report:
    """The first of the `candidates` is the source."""
    before, after, languages = candidates[0].scores, delivered.scores, {}
    for language in sorted(after.long_texts, key=lambda each: (each not in plan.new, each)):
        was, now = _figures(before, language), _figures(after, language)
        cosines = dict(zip(TEXTS, after.cosines(before, language), strict=True))
        languages[language] = {
            "new": language in plan.new,
            **{name: {"before": was[name], "after": now[name]} for name in COLUMNS},
            "cosine": None if language in plan.new else cosines,
        }
    return {
        "format": FORMAT,
        "steps": run.step,
        "tokens": run.tokens,
        "new_pieces": run.model.new_pieces,
        "borrowed": len(plan.borrowed),
        "delivered": delivered.name,
        "held_out_pairs": {"-".join(pair): len(x) for pair, (x, _) in after.vectors.items()},
        "languages": languages,
        "candidates": [
            {
                "name": c.name,
                "retrieval": c.scores.mean_retrieval,
                "loss": c.scores.loss,
                "fault": c.fault,
            }
            for c in candidates
        ],
    }


def _figures(scores: Scores, language: str) -> dict[str, float]:
    pairs = [pair for pair in scores.tallies if language in pair]
    tally = sum((scores.tallies[pair][pair.index(language)] for pair in pairs), Tally(0, 0, 0))
    return {
        "tokens_a_word": tally.tokens / max(1, tally.words),
        "unknown_percent": 100 * tally.unknown / max(1, tally.tokens),
        "retrieval": fmean(scores.retrieval[pair] for pair in pairs),
    }


def describe(report: Report, style: str = "plain") -> str:
    languages = [
        [
            f"{language} (new)" if own["new"] else language,
            *(
                f"{own[name]['before']:{form}} → {own[name]['after']:{form}}"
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
        keys = TEXTS if name == "cosine" else ("before", "after")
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
    panels[2].set_xlim(left=min(lowest, MIN_COSINE) - 0.03)
    panels[0].set_yticks(range(len(languages)), list(languages))
    panels[0].invert_yaxis()
    figure.savefig(path, format="png", dpi=100)
