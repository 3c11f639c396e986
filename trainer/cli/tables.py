"""Each command's result, as people read it."""

import math
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from unicoder.trainer.base.console import duration, shortened, table
from unicoder.trainer.runtime.held_out import held_out_lines

BAR, SAMPLE = 50, 110  # characters
LANGUAGE_ROW = "{sentences:,} {tokens:,} {tokens_a_word:.2f} {unknown_percent:.2f}%"


def describe_counts(report: dict[str, Any]) -> str:
    from unicoder.trainer.data.example import LONGEST_SIDE  # which needs numpy
    from unicoder.trainer.objectives import OBJECTIVES

    rows, dropped = [], Counter[str]()
    for group in report["groups"]:
        name = "-".join(group["languages"])
        objective = next(n for n, o in OBJECTIVES.items() if o.kind == group["kind"])
        share = report["shares"].get(objective, {}).get(name, 0)
        figures = (f"{group[key]:,}" for key in ("sentences", "tokens", "held_out_sentences"))
        rows.append([f"{group['kind']} {name}", *figures, f"{share:.1f}%"])
        dropped.update(group["dropped"])
    languages = [
        [name, *LANGUAGE_ROW.format_map(row).split()] for name, row in report["by_language"].items()
    ]
    lines = [
        f"{len(report['languages'])} language(s), vocabulary {report['vocab_size']:,}\n",
        table(["language", "sentences", "tokens", "tokens a word", "unknown"], languages),
        "",
        table(["text", "lines", "tokens", "held out", f"drawn (alpha {report['alpha']:g})"], rows),
        "",
        *(f"not trained on: {count:,} line(s), {reason}" for reason, count in dropped.items()),
    ]
    if long := sum(group["long_pairs"] for group in report["groups"]):
        lines.append(f"cut in training: {long:,} pair(s), with over {LONGEST_SIDE} tokens a side")
    if scores := [group["dan"] for group in report["groups"] if group["dan"]]:
        means = (
            f"{key.replace('_', ' ')} {sum(s[key] for s in scores) / len(scores):.2f}"
            for key in scores[0]
        )
        lines.append(f"negatives for pc, by mean cosine: {', '.join(means)}")
    return "\n".join(lines).rstrip()


def describe_preparation(report: dict[str, Any]) -> str:
    if "sources" not in report:
        return describe_counts(report)
    warnings = sum(len(source["warnings"]) for source in report["sources"])
    return (
        f"{len(report['sources']):,} source(s), {len(report['unused']):,} file(s) not used, "
        f"{warnings:,} warning(s); nothing was written"
    )


def describe_run(state: dict[str, Any]) -> str:
    def losses(values: dict[str, float | None]) -> str:
        shown = (
            f"{name} {'not finite' if v is None else f'{v:.3f}'}" for name, v in values.items()
        )
        return ", ".join(shown) or "none yet"

    left = "unknown" if state["seconds_left"] is None else duration(state["seconds_left"])
    fields = {
        "step": f"{state['step']:,} of {state['steps']:,}"
        + (", finished" if state["finished"] else ""),
        "time left": left,
        "tokens": f"{state['tokens']:,}, at {state['tokens_per_second'] or 0:,.0f} a second",
        "loss": losses(state["loss"]),
        **held_out_lines(state["held_out"], state["first_held_out"]),
        "skipped steps": state["skipped_steps"],
        "checkpoints": ", ".join(map(str, state["checkpoints"])) or "none",
        "restarts": state["restarts"],
    }
    if not (state["held_out"] and (languages := state["held_out"]["languages"])):
        return _labelled(fields)
    header = ["worst first", "held-out loss", "from counts", "retrieval, %"]
    forms = {"loss": ".3f", "baseline": ".3f", "retrieval": ".1f"}
    rows = [
        [name, *(_cell(row.get(key), form) for key, form in forms.items())]
        for name, row in languages.items()
    ]
    return f"{_labelled(fields)}\n\n{table(header, rows)}"


def describe_inspection(report: dict[str, Any]) -> str:
    if "examples" not in report:
        return describe_run(report)
    examples = ("\n".join([name, *texts]) for name, texts in report["examples"].items())
    return "\n\n".join([describe_counts(report), *examples])


def describe_scores(scores: Any, benchmark: str) -> str:
    """Lays out a column for each layer of each model."""
    if benchmark == "search":
        return describe_search(scores.get("models", {"model": scores}))
    columns = {
        "\n".join(filter(None, [model, layer])): each
        for model, own in scores.get("models", {"": scores}).items()
        for layer, each in (own.get("layers") or {str(own.layer): own}).items()
    }
    names = sorted({name for each in columns.values() for name in each["languages"]})
    cells = [each["languages"] | each for each in columns.values()]
    rows = [
        [name, *(_cell(column.get(name), ".1f") for column in cells)]
        for name in (*names, "average", "untrained")
        if any(name in column for column in cells)
    ]
    measure = "accuracy" if benchmark == "retrieval" else "error rate"
    below_the_names = "\n" if "models" in scores else ""
    return table([f"{below_the_names}{measure} at layer", *columns], rows)


def describe_search(models: dict[str, Any]) -> str:
    baseline = next(iter(models.values()))["bm25"]
    columns = [*models.values(), baseline]
    rows = [[name, *(f"{column[name]:.1f}" for column in columns)] for name in baseline]
    return table(["%", *models, "BM25"], rows)


def describe_threshold(result: dict[str, Any], verb: str) -> str:
    """Shows the scores of `mine` or `score`, the highest first, with the threshold among them."""
    threshold, bins = result["min_score"], result["histogram"]
    line, most = f"{'-' * 8} --min-score {threshold:g}", max(1, *(each["pairs"] for each in bins))
    lines = [" score       pairs"]
    for each in reversed(bins):
        start = (_cell(each["from"], ".3f") or "lower") + ("+" if each is bins[-1] else "")
        bar = "#" * math.ceil(BAR * each["pairs"] / most)
        lines.append(f"{start:>6} {each['pairs']:>11,} {bar}".rstrip())
        if each["from"] == round(threshold, 4):
            lines.append(line)
    samples = []
    for each in result["samples"]:
        first, second = (shortened(text, SAMPLE) for text in each["pair"])
        samples.append(f"{each['score']:6.3f} {first}\n       {second}")
    samples.insert(sum(each["score"] >= threshold for each in result["samples"]), line)
    counts = f"{result['kept']:,} of {result['pairs']:,} pairs reach {threshold:g}"
    if (expected := result["expected_precision"]) is not None:
        counts += f", and about {expected:.0f}% of them should be true"
    ending = f"{counts}; {verb} in {result['out']}"
    if not result["kept"]:
        ending += (
            "\nEither there are none, or the model needs `unicoder adapt` for these languages."
        )
    return "\n\n".join(["\n".join(lines), "\n".join(samples), ending])


def describe_downloads(result: dict[str, Any]) -> str:
    files = result["files"]
    rows = [[f["name"], f"{f['size'] / 1e6:,.1f}" if f["new"] else "here"] for f in files]
    total = sum(file["size"] for file in files if file["new"])
    return table([f"in {result['out']}", "MB"], [*rows, ["to fetch", f"{total / 1e6:,.1f}"]])


def describe_demo(result: dict[str, Any]) -> str:
    moments, baseline = (result["before"], result["after"]), result["after"]["baseline"]
    rows = []
    for name in result["before"]["loss"]:
        losses = [*(each["loss"][name] for each in moments), baseline.get(name)]
        rows.append([f"{name} loss", *(_cell(loss, ".2f") for loss in losses)])
    rows.append(["retrieval among 100, %", *(f"{each['retrieval']:.1f}" for each in moments), ""])
    learnt = table(["held out", *(f"step {each['step']}" for each in moments), "from counts"], rows)
    labels = "The classifier had labels in English only. Chance is 33.3."
    beside_python = str(Path(sys.executable).with_name("tensorboard"))
    program = "tensorboard" if shutil.which("tensorboard") else beside_python
    curves = shlex.join([program, "--logdir", result["tensorboard"]])
    parts = learnt, f"{labels}\n{result['classifier'].table}", f"See the curves: {curves}"
    return "\n" + "\n\n".join(parts)


def describe_dry_run(plan: dict[str, Any]) -> str:
    basis = "an estimate, not measured on such GPUs" if plan["estimated"] else "measured here"
    fields = {
        "model": plan["model"],
        "data": plan["data"],
        "to do": f"{plan['steps']:,} steps, {plan['tokens']:,} tokens",
        "peak rate": f"{plan['lr']:.3g}",
        "hardware": f"{plan['hardware']} ({basis})",
        "memory": f"{plan['memory_gb']:,.2f} GB a rank, of {plan['available_gb']:,.0f}",
        "time": f"{duration(plan['seconds'])}, at {plan['seconds_per_step']:.3g} s a step",
        "disk": f"{plan['disk_gb']:,.2f} GB",
    }
    epochs = table(["language", "epochs"], [[k, f"{v:,.2f}"] for k, v in plan["epochs"].items()])
    notes = [*plan["notes"], *(f"warning: {warning}" for warning in plan["warnings"])]
    return "\n\n".join([_labelled(fields), epochs, "\n".join([*notes, "Nothing was written."])])


def describe_examination(report: dict[str, Any]) -> str:
    if "checks" not in report:
        return _labelled(report)
    machine = {k: v for k, v in report.items() if k not in ("checks", "failed", "flags")}
    checks = {
        f"check {name}": f"{'passed' if check['passed'] else 'FAILED'}: {check['text']}"
        for name, check in report["checks"].items()
    }
    verdict = "this allocation trains correctly"
    if report["failed"]:
        verdict = f"do not train here until this is mended: {', '.join(report['failed'])}"
    ending = {"verdict": verdict, "flags to use": report["flags"]}
    parts = map(_labelled, (machine, checks, ending))
    return "\n\n".join(["To report a bug, paste all that follows.", *parts])


def describe_adaptation(report: dict[str, Any]) -> str:
    from unicoder.trainer.adapt.report import describe  # which needs torch

    return "\n" + describe(report)


def _cell(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _labelled(fields: dict[str, Any]) -> str:
    return "\n".join(f"{name:18}{value}" for name, value in fields.items())


def describe(command: str, result: Any, keywords: dict[str, Any]) -> str:
    """Returns nothing for a command that has said all on stderr."""
    tables: dict[str, Callable[[], str]] = {
        "demo": lambda: describe_demo(result),
        "doctor": lambda: describe_examination(result),
        "download": lambda: describe_downloads(result),
        "prepare": lambda: describe_preparation(result),
        "inspect": lambda: describe_inspection(result),
        "pretrain": lambda: describe_dry_run(result) if keywords.get("dry_run") else "",
        "adapt": lambda: describe_adaptation(result),
        "finetune": lambda: result.table,
        "evaluate": lambda: describe_scores(result, keywords["benchmark"]),
        "mine": lambda: describe_threshold(result, "those are"),
        "score": lambda: describe_threshold(result, "all are"),
    }
    return tables.get(command, str)()
