"""Where a run's model came from, in sentences for its model card."""

from dataclasses import dataclass
from pathlib import Path

from unicoder.trainer import migrations
from unicoder.trainer.base.files import dump_record, parse_record
from unicoder.trainer.base.outputs import has_fields
from unicoder.trainer.model_files.huggingface import is_hub_name
from unicoder.trainer.model_files.model_folder import STEP, Scores, find_model, read_scores
from unicoder.trainer.runtime.metrics import read_lines
from unicoder.trainer.runtime.run_folder import METRICS, MODEL, ORIGIN, outputs_of

FORMAT = 1
_SCORES = {  # each one's name, format and unit
    "eval/loss/mlm": ("the `mlm` loss", ".2f", ""),
    "eval/retrieval": ("retrieval", ".1f", "%"),
    "eval/score": ("the score that chose the epoch", ".1%", ""),
}


@dataclass(frozen=True)
class Origin:
    earlier: list[str]  # a paragraph for each run before this one
    sentences: list[str]  # on this run, as far as it is known before the training


def record_origin(run: Path, source: str | None, sentences: list[str]) -> None:
    """Records the start of a run from `source`, with all that is known of that."""
    earlier = history(source) if source else []
    start = f"It started from {public_name(source) if source else 'random weights'}."
    _write(run, Origin(earlier, sentences if earlier else [start, *sentences]))


def add_to_origin(run: Path, step: int, sentence: str) -> None:
    """Adds a sentence that is true from `step` on, unless it repeats the last one."""
    if (origin := _read(run)) and not origin.sentences[-1].endswith(sentence):
        _write(run, Origin(origin.earlier, [*origin.sentences, f"After step {step:,}: {sentence}"]))


def history(model: str) -> list[str]:
    """Returns a paragraph for each run behind a model, if it is still in its run's folder."""
    if is_hub_name(model):
        return []
    folder = find_model(Path(model)).resolve()
    run = folder.parents[1] if folder.parent.name == "checkpoints" else folder.parent
    if not (origin := _read(run)):
        return []
    stamp = (folder / STEP).read_text() if (folder / STEP).exists() else folder.name
    if not (step := stamp.strip().removeprefix("step-")).isdecimal():
        return []
    scores = _describe_scores(run, int(step), read_scores(folder))
    return [*origin.earlier, " ".join([*origin.sentences, scores])]


def public_name(model: str) -> str:
    """Names a model without the folders above it, as a card is for others to read."""
    path = Path(model).resolve()
    name = model if is_hub_name(model) else (path.parent if path.name == MODEL else path).name
    return f"`{' '.join(name.replace('`', ' ').split())}`"


def _describe_scores(run: Path, step: int, chosen: Scores | None) -> str:
    """Gives the scores at `step`, or those `chosen`, and in brackets the run's first."""
    lines = {
        line["step"]: migrations.metrics_line(line)
        for line, _ in read_lines(run / METRICS)
        if line["step"] in (1, step)
    }
    if chosen:
        step, lines[chosen.step] = chosen.step, chosen.values
    last, first = lines.get(step, {}), lines.get(1, {}) if step > 1 else {}
    scores = [
        f"{name} was {last[key]:{form}}{unit}"
        + (f" ({first[key]:{form}}{unit} at step 1)" if first.get(key) is not None else "")
        for key, (name, form, unit) in _SCORES.items()
        if last.get(key) is not None
    ]
    tokens = f", after {last['tokens']:,} tokens" if "tokens" in last else ""
    held_out = f" On held-out data, {' and '.join(scores)}." if scores else ""
    return f"It was taken at step {step:,}{tokens}.{held_out}"


def _read(run: Path) -> Origin | None:
    if not has_fields(path := run / ORIGIN, "format", "earlier"):
        return None
    return parse_record(path.read_bytes(), Origin, FORMAT, path)


def _write(run: Path, origin: Origin) -> None:
    outputs_of(run).write_text(ORIGIN, dump_record(origin, FORMAT))
