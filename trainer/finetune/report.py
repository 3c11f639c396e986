"""Reports the scores on the terminal, as JSON, as Markdown and as a bar chart."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from unicoder.trainer.base.console import markdown, table
from unicoder.trainer.base.files import dump_record
from unicoder.trainer.finetune.training import Choice
from unicoder.trainer.runtime.run_folder import outputs_of

FORMAT, AVERAGE, FLAG = 1, "average", "†"
REPORT_FILES = "report.json", "results.json", "results.md", "results.png"
SECOND_MEASURES = {"macro_f1": "macro-F1", "exact_match": "exact match"}
COLLAPSED = 0.97  # the share of predictions in one class, if under 0.9 of the labels are


@dataclass(frozen=True)
class Score:
    row: str
    column: str
    accuracy: float  # or the task's own measure
    predicted: dict[str, int]  # how often each label was predicted
    gold: dict[str, int]
    predictions: str  # the path of the file that holds them
    margin: float = 0  # half the width of its 95% confidence interval
    others: dict[str, Any] = field(default_factory=dict)  # such as each class's figures

    @property
    def collapsed(self) -> bool:
        if not self.predicted:  # the task has no classes
            return abs(self.accuracy) < 1
        ((commonest, count),) = Counter(self.predicted).most_common(1)
        total = sum(self.gold.values())
        return count >= COLLAPSED * total and self.gold.get(commonest, 0) < 0.9 * total


@dataclass(frozen=True)
class ModelResult:
    model: str
    seed: int
    train: dict[str, int]  # examples, by language
    dev: dict[str, int]
    choice: Choice
    scores: list[Score]
    dropped: int = 0  # training examples that are dev or test examples too


@dataclass(frozen=True)
class Report:
    task: str
    started_from: str
    rows: list[str]
    columns: list[str]
    averaged: list[str]
    trained: list[ModelResult]
    measure: str = "accuracy"
    lowest_score: float = 0

    def _scores(self, row: str, column: str) -> Iterator[tuple[int, Score]]:
        wanted = self.averaged if column == AVERAGE else [column]
        for model in self.trained:
            yield from (
                (model.seed, s) for s in model.scores if s.row == row and s.column in wanted
            )

    def by_seed(self, row: str, column: str) -> list[float]:
        scores = list(self._scores(row, column))
        seeds = sorted({seed for seed, _ in scores})
        return [fmean(score.accuracy for own, score in scores if own == seed) for seed in seeds]

    def results(self) -> dict[str, dict[str, float]]:
        columns = [*self.columns, AVERAGE]
        return {
            row: {c: round(fmean(self.by_seed(row, c)), 2) for c in columns} for row in self.rows
        }

    def _cell(self, row: str, column: str) -> str:
        values = self.by_seed(row, column)
        spread = f" ± {stdev(values):.1f}" if len(values) > 1 else ""
        flagged = any(score.collapsed for _, score in self._scores(row, column))
        # Test sets are often translations of one another, so averaging does not narrow it.
        mean, margin = fmean(values), fmean(s.margin for _, s in self._scores(row, column))
        low, high = max(self.lowest_score, mean - margin), min(100, mean + margin)
        interval = f" ({low:.1f} to {high:.1f})" if margin else ""
        return f"{mean:.1f}{spread}{FLAG * flagged}{interval}"

    def warnings(self) -> list[str]:
        has_classes = any(score.predicted for score in self.trained[0].scores)
        fault = (
            "it gives nearly everything one label" if has_classes else "it scores next to nothing"
        )
        return [
            f"{FLAG} {model.model} (seed {model.seed}) collapsed: {fault} "
            f"in {', '.join(collapsed)}. Try more data or --epochs, or another --lr"
            for model in self.trained
            if (collapsed := list(dict.fromkeys(s.column for s in model.scores if s.collapsed)))
        ]

    def _second_measures(self) -> Iterator[list[str]]:
        """Yields a line for each further measure, as with unbalanced classes accuracy misleads."""
        for key, name in SECOND_MEASURES.items():
            found = [
                [s.others[key] for _, s in self._scores(row, AVERAGE) if key in s.others]
                for row in self.rows
            ]
            if all(found):
                yield [name, *(f"{fmean(own):.1f}" for own in found)]

    def _classes(self) -> Iterator[str]:
        """Yields a Markdown table for each cell of the first seed, a row for each class."""
        first = (model for model in self.trained if model.seed == self.trained[0].seed)
        for score in (score for model in first for score in model.scores):
            confusion = score.others.get("confusion", {})
            header = [f"{score.row}, {score.column}", "precision", "recall", "F1", "count"]
            header += [f"taken for {_inert(name)}" for name in confusion]
            rows = [
                [
                    _inert(name),
                    *(f"{own[key]:.1f}" for key in ("precision", "recall", "f1")),
                    own["count"],
                    *confusion.get(name, {}).values(),
                ]
                for name, own in score.others.get("classes", {}).items()
            ]
            if rows:
                yield markdown(header, rows)

    def _notes(self) -> list[str]:
        notes = []
        if left_out := [column for column in self.columns if column not in self.averaged]:
            notes.append(f"The average leaves out {', '.join(left_out)}.")
        if dropped := max(model.dropped for model in self.trained):
            notes.append(
                f"Not trained on: {dropped:,} example(s) that are in dev or test data too."
            )
        if any(score.margin for model in self.trained for score in model.scores):
            notes.append("In brackets is the 95% confidence interval.")
        return [*notes, *self.warnings()]

    def _grid(self) -> list[list[str]]:
        """Returns the table's header, and a line for each language and each further measure."""
        lines = [[c, *(self._cell(row, c) for row in self.rows)] for c in [*self.columns, AVERAGE]]
        return [[f"{self.measure}, %", *self.rows], *lines, *self._second_measures()]

    def __str__(self) -> str:
        header, *lines = self._grid()
        return "\n".join([table(header, lines), *self._notes()])

    def write(self, out: Path) -> None:
        header, *lines = map(list, zip(*self._grid(), strict=True))  # a column for each language
        header[0] = f"{self.task}: {header[0]}"
        contents = {
            "report.json": dump_record(self, FORMAT),
            "results.md": "\n\n".join([markdown(header, lines), *self._notes(), *self._classes()]),
            "results.json": json.dumps(self.results(), indent=1),
        }
        with outputs_of(out).writing("results.png") as draft:
            self._chart(draft)
        for name, content in contents.items():
            outputs_of(out).write_text(name, content.rstrip() + "\n")

    def _chart(self, path: Path) -> None:
        from matplotlib.figure import Figure

        columns, width = [*self.columns, AVERAGE], 0.8 / len(self.rows)
        figure = Figure((min(40, 4 + 0.6 * len(columns)), 4), layout="constrained")
        axes = figure.subplots()
        for number, row in enumerate(self.rows):
            values = [self.by_seed(row, column) for column in columns]
            places = [place - 0.4 + (number + 0.5) * width for place in range(len(columns))]
            spreads = list(map(stdev, values)) if len(values[0]) > 1 else None
            bars = axes.bar(places, list(map(fmean, values)), width, yerr=spreads, label=row)
            axes.bar_label(bars, [FLAG * (FLAG in self._cell(row, column)) for column in columns])
        axes.set_xticks(range(len(columns)), columns)
        axes.set(ylabel=f"{self.measure}, %", ylim=(0, 100), title=self.task)
        figure.legend(loc="outside lower center", ncols=min(4, len(self.rows)), frameon=False)
        figure.savefig(path, format="png", dpi=100)


def _inert(label: str) -> str:
    """Escapes a user's label, so that Markdown takes it for text."""
    return re.sub(r"[\\`*_\[\]<>|&!~$#^=:@]", lambda mark: f"\\{mark[0]}", label)
