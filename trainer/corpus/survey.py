"""What `prepare` tells the user: how it reads the corpus, and how well the tokenizer fits it."""

from collections.abc import Collection, Mapping
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.languages import matching
from unicoder.trainer.corpus.assembly import Origins
from unicoder.trainer.formats.listing import Reading, corpus_listing, reading_of
from unicoder.trainer.formats.sources import LAYOUT, Found, find_sources
from unicoder.trainer.formats.text import Hints

MOST_UNKNOWN = 5  # percent of a language's tokens


def survey(
    corpus: Path,
    languages: Collection[str],
    out: Path,
    hints: Hints | None = None,
    pivot: str | None = None,
    fresh: bool = False,
) -> tuple[Found, list[Reading]]:
    """Finds a corpus's sources, and says how each is read. It writes nothing.

    Unless `fresh`, a language that `out` already holds keeps the tag that it has there.
    """
    found = find_sources(corpus, languages, out, hints, pivot)
    if earlier := None if fresh else Origins.read(out):
        stored = sorted({tag for family in earlier.stamps for tag in family.split(".")})
        found.sources = [
            source.respelt(lambda tag: matching(tag, stored) or tag) for source in found.sources
        ]
    readings = list(map(reading_of, found.sources))
    for line in corpus_listing(found, readings):
        say(line)
    if not found.sources:
        raise UserError(f"no text found in {corpus}; expected {LAYOUT}")
    return found, readings


def warn_of_unknown_tokens(by_language: Mapping[str, Mapping[str, float]]) -> None:
    """Warns of each language of which the tokenizer cannot spell much."""
    for language, figures in by_language.items():
        if (share := figures["unknown_percent"]) > MOST_UNKNOWN:
            say(
                f"warning: {share:.0f}% of the tokens in {language} are unknown to the tokenizer, "
                "so the model cannot read them; add pieces for them with --extend-vocab N"
            )
