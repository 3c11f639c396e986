"""Reading the one set of pairs that `score` and `align` are given."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.formats.columns import PAIR_FORMS, PairTable, flattened
from unicoder.trainer.formats.forms import has_two_sides
from unicoder.trainer.formats.layout import column_name
from unicoder.trainer.formats.listing import corpus_listing, reading_of
from unicoder.trainer.formats.naming import column_language, read_name
from unicoder.trainer.formats.readers import Row, Source
from unicoder.trainer.formats.sources import find_pairs
from unicoder.trainer.formats.tables import Record, cell_text, valid_text
from unicoder.trainer.formats.text import Hints, aligned_lines, as_input, words_of


@dataclass(frozen=True)
class PairFile:
    """Pairs, with their sides in the user's order."""

    source: Source
    languages: tuple[str, ...]

    def __iter__(self) -> Iterator[Row]:
        """Yields a row for every record, with an empty side for a language that it lacks."""
        if self.source.form in PAIR_FORMS:
            pairs = PairTable(self.source.files[0], self.source.form)
            records = (pairs.texts(number, record, _clean) for number, record in pairs.table)
            return (tuple(texts.get(tag, "") for tag in self.languages) for texts in records)
        rows = self.source.rows(Counter())
        if self.source.form == "aligned":
            rows = aligned_lines(self.source.files[0], self.source.files[1], _clean)
        return rows if self.languages == self.source.languages else (row[::-1] for row in rows)

    def others(self) -> Iterator[Record]:
        """Yields each record's other columns as they are, by their headings."""
        if self.source.form != "pairs":
            yield from ({} for _ in self)
            return
        pairs = PairTable(self.source.files[0])
        for _, record in pairs.table:
            columns, headings = pairs.columns(record), pairs.table.headings
            yield {
                headings.get(name) or name: cell
                for name, cell in flattened(record).items()
                if columns.get(name) not in self.languages
            }


def _clean(value: object) -> str:
    """Returns a text as one line, in which no-break spaces stay."""
    return " ".join(words_of(valid_text(value))) if isinstance(value, str) else cell_text(value)


def open_pairs(
    paths: Sequence[Path],
    languages: Sequence[str],
    hints: Hints,
    say: Callable[[str], None],
    columns: Sequence[str] = (),
) -> PairFile:
    """Opens two aligned files, or one table or two of its `columns`, and says how it is read.

    With no `languages`, the sides are in the order of the files, or of the columns.
    """
    if names := list(map(column_name, columns)):
        named = list(filter(None, map(column_language, names)))
        languages = languages or (named if named[1:] else read_name(paths[0]).pair or ())
        if not len(set(names)) == len(set(languages)) == 2:
            raise UserError("--columns takes two columns, and --langs their two languages")
        hints = replace(hints, columns=tuple(zip(names, languages, strict=True)))
    found, given = find_pairs(paths, languages, hints), " and ".join(map(str, paths))
    for line in corpus_listing(found, map(reading_of, found.sources)):
        say(line)
    if len(found.sources) != 1:
        held = ", ".join("-".join(source.languages) for source in found.sources) or "no pairs"
        remedy = "give two aligned files or one table, and their two languages with --langs"
        cause = found.unused[0][1] if len(paths) == len(found.unused) == 1 else remedy
        raise UserError(f"found {held} in {given}: {cause}")
    (source,) = found.sources
    if source.form == "aligned" and any(map(has_two_sides, source.files)):
        raise UserError(
            f"the lines of {given} have a tab or |||, so ids or the like would become text; remove "
            "those, or give --separator none to read whole lines"
        )
    order = languages or [tag for tag, _ in source.details.places if tag in source.languages]
    if not order and as_input(source.files[0]).path == paths[-1] and paths[1:]:
        order = source.languages[::-1]
    return PairFile(source, tuple(dict.fromkeys(order or source.languages)))
