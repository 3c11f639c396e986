"""Reading the one set of pairs that `score` and `align` are given."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.formats.listing import corpus_listing, reading_of
from unicoder.trainer.formats.readers import TRANSLATIONS, Row, Source
from unicoder.trainer.formats.sources import find_pairs
from unicoder.trainer.formats.text import Hints, bare


@dataclass(frozen=True)
class PairFile:
    """Pairs, with their sides in the user's order."""

    source: Source
    languages: tuple[str, ...]

    def __iter__(self) -> Iterator[Row]:
        """Yields a row for every record, with an empty side for a language that it lacks."""
        if read := TRANSLATIONS.get(self.source.form):
            records = read(self.source.files[0])
            return (tuple(texts.get(tag, "") for tag in self.languages) for _, texts in records)
        step = 1 if self.languages == self.source.languages else -1
        return (row[::step] for row in self.source.rows(Counter()))


def open_pairs(
    paths: Sequence[Path], languages: Sequence[str], hints: Hints, say: Callable[[str], None]
) -> PairFile:
    """Opens two aligned files or one table, and says how it is read.

    With no `languages`, the sides are in the order of the files, or of the columns.
    """
    found, given = find_pairs(paths, languages, hints), " and ".join(map(str, paths))
    for line in corpus_listing(found, map(reading_of, found.sources)):
        say(line)
    if len(found.sources) != 1:
        held = ", ".join("-".join(source.languages) for source in found.sources) or "no pairs"
        raise UserError(
            f"found {held} in {given}; give two aligned files or one table, "
            "and their two languages with --langs"
        )
    (source,) = found.sources
    order = languages or [tag for tag, _ in source.details.places if tag in source.languages]
    if not order and source.has_file_for_each_side and bare(source.files[0]) == paths[-1]:
        order = source.languages[::-1]
    return PairFile(source, tuple(order or source.languages))
