import json
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.base.console import duration, table
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.objectives import OBJECTIVES
from unicoder.trainer.objectives.report import counts, decoded_examples
from unicoder.trainer.runtime.history import is_run, summarise


def run(arguments: Namespace) -> None:
    if is_run(Path(arguments.path)):
        state = summarise(Path(arguments.path))
        print(json.dumps(state) if arguments.json else describe_run(state))
        return
    if not 0 <= arguments.alpha <= 1:
        raise UserError(f"--alpha {arguments.alpha}: must be from 0 to 1")
    dataset = Dataset(arguments.path)
    report = counts(dataset.manifest, arguments.alpha)
    report["examples"] = decoded_examples(dataset, list(report["shares"]))
    if arguments.json:
        print(json.dumps(report))
        return
    print(describe_counts(report))
    for name, examples in report["examples"].items():
        print(f"\n{name}", *examples, sep="\n")


def describe_counts(report: dict[str, Any]) -> str:
    rows, dropped = [], Counter[str]()
    for group in report["groups"]:
        name = "-".join(group["languages"])
        objective = next(n for n, o in OBJECTIVES.items() if o.kind == group["kind"])
        share = report["shares"].get(objective, {}).get(name, 0)
        figures = (f"{group[key]:,}" for key in ("sentences", "tokens", "held_out_sentences"))
        rows.append([f"{group['kind']} {name}", *figures, f"{share:.1f}%"])
        dropped.update(group["dropped"])
    languages = [
        [
            name,
            f"{row['sentences']:,}",
            f"{row['tokens']:,}",
            f"{row['tokens_a_word']:.2f}",
            f"{row['unknown_percent']:.2f}%",
        ]
        for name, row in report["by_language"].items()
    ]
    lines = [
        f"{len(report['languages'])} language(s), vocabulary {report['vocab_size']:,}\n",
        table(["language", "sentences", "tokens", "tokens a word", "unknown"], languages),
        "",
        table(["text", "lines", "tokens", "held out", f"drawn (alpha {report['alpha']:g})"], rows),
        "",
        *(f"not trained on: {count:,} line(s), {reason}" for reason, count in dropped.items()),
    ]
    if scores := [group["dan"] for group in report["groups"] if group["dan"]]:
        means = (
            f"{key.replace('_', ' ')} {sum(s[key] for s in scores) / len(scores):.2f}"
            for key in scores[0]
        )
        lines.append(f"the DAN's mean cosine: {', '.join(means)}")
    return "\n".join(lines).rstrip()


def describe_run(state: dict[str, Any]) -> str:
    def losses(values: dict[str, float | None]) -> str:
        shown = (
            f"{name} {'not finite' if v is None else f'{v:.3f}'}" for name, v in values.items()
        )
        return ", ".join(shown) or "none yet"

    left = "unknown" if state["seconds_left"] is None else duration(state["seconds_left"])
    fields = {
        "step": f"{state['step']:,} of {state['steps']:,}" + ", finished" * state["finished"],
        "time left": left,
        "tokens": f"{state['tokens']:,}, at {state['tokens_per_second'] or 0:,.0f} a second",
        "loss": losses(state["loss"]),
        "held-out loss": losses(state["held_out_loss"]),
        "skipped steps": state["skipped_steps"],
        "checkpoints": ", ".join(map(str, state["checkpoints"])) or "none",
        "restarts": state["restarts"],
    }
    return "\n".join(f"{name:15}{value}" for name, value in fields.items())
