"""`unicoder project`: carries a file's entities, word tags or answers to its translation."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.base.console import progress, say, shortened
from unicoder.trainer.evaluation.projection import Aligner
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.labelled_sets import Request
from unicoder.trainer.formats.naming import Named
from unicoder.trainer.formats.tables import cell_text
from unicoder.trainer.formats.text import File
from unicoder.trainer.inference.lazy_model import LazyModel
from unicoder.trainer.mining.picture import MOST_WORDS, Picture
from unicoder.trainer.tasks.task import MarkingTask, Translated

SHOWN = 5


@dataclass(frozen=True)
class Projection:
    """A file's labelled examples, and the model that carries their labels over."""

    task: MarkingTask
    items: list[Item]
    model: LazyModel
    aligner: Aligner

    @classmethod
    def open(
        cls,
        task: MarkingTask,
        file: File,
        request: Request,
        model: LazyModel,
        languages: Sequence[str],
    ) -> "Projection":
        aligner = Aligner(model.embedder, languages, model.layer)
        request = replace(
            request, locate=lambda text: model.saved.tokenizer.locate(text, languages[0])[1]
        )
        contents = task.files.read(file, Named(), request)
        parts = (own for (lang, _), own in contents.parts.items() if lang in (None, languages[0]))
        items = list(chain(*parts))
        if not items or not all(item.label for item in items):
            raise UserError(f"{file} has no examples in {languages[0]}, or some have no label")
        say(str(replace(contents.reading, holds=f"{len(items):,} in {languages[0]}")))
        model.check(languages[0], (task.to_translate(item)[0] for item in items), file)
        labels = task.labels or tuple(task.count_classes([item.label for item in items]))
        return cls(replace(task, labels=labels), items, model, aligner)

    def translated(self, translate: Callable[[Iterable[str]], Iterator[str]]) -> list[Translated]:
        texts = translate(
            cell_text(text) for item in self.items for text in self.task.to_translate(item)
        )
        segmented = cache(lambda text: self.aligner.segmented(text, 1))
        return [Translated(segmented(next(texts)), next(texts)) for _ in self.items]

    def write(self, translations: Sequence[Translated], out: Path, draft: Path) -> dict[str, Any]:
        """Writes the examples whose labels all carry over, and counts the others."""
        task, items, language = self.task, self.items, self.aligner.languages[1]
        self.model.check(language, (each.text.text for each in translations), "the translation")
        found = list(
            progress(task.project(self.aligner, items, translations), len(items), "projecting")
        )
        rows = [(new, own) for new, own in zip(found, translations, strict=True) if new]
        if not rows:
            raise UserError("no label carries over; is it a translation, in the same order?")
        with draft.open("w", encoding="utf-8", newline="") as file:
            task.write(file, out, rows)
        marked = ((task.marked(a), task.marked(b)) for a, b in zip(items, found, strict=True) if b)
        samples = [list(pair) for pair in islice(filter(all, marked), SHOWN)]
        for before, after in samples:
            say(f"  {shortened(before, 60)}  →  {shortened(after, 60)}")
        left_out = [item.id for item, new in zip(items, found, strict=True) if not new]
        say(
            f"wrote {len(rows):,} examples to {out}; {len(left_out):,} are left out, "
            "as a label did not carry over"
        )
        return {
            "examples": len(items),
            "written": len(rows),
            "left_out": left_out,
            "samples": samples,
        }

    def draw(self, picture: Picture, translations: Sequence[Translated]) -> None:
        """Draws one example's word alignment, with its labels before and after."""
        if picture.number > len(self.items):
            raise UserError(
                f"--example {picture.number}: they are numbered 1 to {len(self.items):,}"
            )
        item, translation = self.items[picture.number - 1], translations[picture.number - 1]
        source = self.aligner.segmented(self.task.to_translate(item)[0], 0).words
        (alignment,) = self.aligner.align([(source, translation.text)])
        if not 0 < min(alignment.weights.shape) <= max(alignment.weights.shape) <= MOST_WORDS:
            raise UserError(
                f"example {picture.number} is empty, or has over {MOST_WORDS} words; "
                "choose another --example"
            )
        (new,) = self.task.project(self.aligner, [item], [translation])
        title = f"{self.task.marked(item)} → {self.task.marked(new) if new else 'left out'}"
        links = {
            (int(i), int(j)) for i, j in zip(*(alignment.weights > 0.2).nonzero(), strict=True)
        }
        picture.draw([source, translation.text.words], links, shortened(title, 200))
