"""Translating a file: labelled examples, plain lines, or documents."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.base.languages import base_language, closest
from unicoder.trainer.base.workers import in_chunks
from unicoder.trainer.formats.columns import LANGUAGES
from unicoder.trainer.formats.items import Item, shuffled
from unicoder.trainer.formats.labelled import IDS, language_of, to_item
from unicoder.trainer.formats.output import write_records
from unicoder.trainer.formats.sentences import sentences
from unicoder.trainer.formats.tables import Record, cell_text
from unicoder.trainer.formats.text import File
from unicoder.trainer.formats.texts import Texts, text_lines
from unicoder.trainer.inference.shared_work import Arrays, Chunk, SharedWork

Rows = list[tuple[Record, Sequence[str]]]  # each record with the names of its text columns
SENTENCES_AT_ONCE = 256  # whose translations are cached together
LONGEST = 400  # characters of a sentence; a longer one is cut at spaces, and loses nothing
UNSPACED = "zh", "ja", "yue", "wuu", "lzh"  # put no space between sentences
_STALE = "_parse", "_tokenized"  # the endings of XNLI's columns that describe the original text


@dataclass
class Translation:
    """Writes a file's translation from `source` into `target`."""

    translator: Callable[[Sequence[str]], list[str]]
    key: object  # all that the translator's output depends on
    batch_size: int
    source: str
    target: str
    work: SharedWork
    untranslated: int = 0  # sentences, for which the model gave nothing

    def texts(self, texts: Iterable[str]) -> Iterator[str]:
        """Translates texts a sentence at a time, as models drop parts of paragraphs."""
        split = [list(self._sentences(text)) for text in texts]
        # Sentences of one length share a batch. The longest come first, to fail early on memory.
        distinct = sorted(dict.fromkeys(chain.from_iterable(split)), key=len, reverse=True)
        size = max(SENTENCES_AT_ONCE, self.batch_size)
        spool = self.work.spool((distinct, size), in_chunks(distinct, size))
        results = self.work.map("translating", self.key, self._translate, spool)
        translations = chain.from_iterable(result["texts"].tolist() for result in results)
        found = dict(zip(distinct, translations, strict=True))
        self.untranslated = sum(not text for text in found.values())
        joiner = "" if base_language(self.target) in UNSPACED else " "
        return (joiner.join(found[part] or part for part in parts) for parts in split)

    def _sentences(self, text: str) -> Iterator[str]:
        for sentence in sentences(text, self.source):
            yield from textwrap.wrap(sentence, LONGEST, break_on_hyphens=False)

    def _translate(self, chunk: Chunk) -> Arrays:
        batches = in_chunks(chunk, self.batch_size)
        return {"texts": [text for batch in batches for text in self.translator(batch)]}

    def write_lines(self, path: File, out: Path, most: int | None) -> None:
        """Writes a line for each line. A tab stays where it is."""
        rows = [line.split("\t") for line in islice(text_lines(path), most)]
        translated = self.texts(cell_text(cell) for row in rows for cell in row)
        _write_lines(out, ("\t".join(islice(translated, len(row))) for row in rows))

    def write_documents(self, given: Texts, outs: Sequence[Path], most: int | None) -> None:
        """Writes two files with a sentence on each line, as CORPUS/documents holds them."""
        paragraphs = map(cell_text, islice(given.paragraphs(), most))
        originals = [line for text in paragraphs for line in sentences(text, self.source) or [""]]
        _write_lines(outs[0], originals)
        _write_lines(outs[1], self.texts(originals))

    def write_table(self, rows: Rows, out: Path, suffix: str, headings: Mapping[str, str]) -> None:
        """Writes the records with their texts translated, under the input's own `headings`."""
        translated = self.texts(cell_text(record[name]) for record, names in rows for name in names)
        records = [
            {name: value for name, value in record.items() if not name.endswith(_STALE)}
            | {name: self.target for name in LANGUAGES if names and name in record}
            | {name: next(translated) for name in names}
            for record, names in rows
        ]
        written = {name: headings.get(name) or name for name in chain(*records)}
        with out.open("w", encoding="utf-8", newline="") as file:
            write_records(file, suffix, written, records)


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def document_files(stem: Path, source: str, target: str) -> list[Path]:
    pair = f".{source}-{target}"
    return [
        stem.with_name(f"{stem.name.removesuffix(pair)}{pair}.{side}") for side in (source, target)
    ]


def rows_in(texts: Texts, source: str, most: int | None) -> Rows:
    """Returns the records in the language `source`, each with an id.

    At `most`, they are the sample that `finetune` takes first, or of plain text the first lines.
    """
    if texts.are_lines:
        return [(text.record, text.columns.texts) for text in islice(texts, most)]
    groups, items, rows = dict[str, str](), list[Item](), Rows()
    for number, _, _, record, columns in texts:
        language = language_of(record, columns, texts.table.place(number))
        if not any(map(cell_text, record.values())):
            if not most:  # it keeps its place, but takes no id, as `finetune` gives it none
                rows.append((record, ()))
        elif not language or closest(source, [language]):
            items.append(to_item(record, columns, "", len(items) + 1, groups))
            has_id = not record.keys().isdisjoint(IDS)
            rows.append((record if has_id else {**record, "id": len(items)}, columns.texts))
    if not items:
        raise UserError(f"{texts.table.file} has no examples in {source}")
    if most:
        return [rows[row - 1] for row in sorted(item.row for item in shuffled(items)[:most])]
    return rows
