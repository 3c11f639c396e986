"""What `prepare` tells the user: how it reads the corpus."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain, combinations
from os.path import relpath
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.languages import matching
from unicoder.trainer.base.work_queue import digest
from unicoder.trainer.corpus.misalignment import IF_RIGHT
from unicoder.trainer.corpus.options import Options
from unicoder.trainer.corpus.provenance import Provenance
from unicoder.trainer.formats.forms import sources_in
from unicoder.trainer.formats.listing import Reading, corpus_listing, reading_of
from unicoder.trainer.formats.readers import Source
from unicoder.trainer.formats.sources import LAYOUT, Found, find_sources
from unicoder.trainer.formats.splits import by_split


def survey(options: Options) -> tuple[Found, list[Reading]]:
    """Finds a corpus's sources, and says how each is read. It writes nothing.

    Unless `fresh`, a language that `out` already holds keeps the tag that it has there, and a file
    keeps its pivot if none is given.
    """
    corpus, languages, keep = options.corpus, options.languages, options.cleaning.keep
    found = find_sources(corpus, languages, options.out, options.hints, options.pivot)
    if earlier := None if options.fresh else Provenance.read(options.out):
        stored = sorted({tag for key in earlier.stamps for tag in key.split(".")})
        names = earlier.names

        def as_stored(source: Source) -> Source:
            return source.respelt(lambda tag: matching(tag, stored) or tag)

        if not options.pivot:
            _keep_pivots(found, lambda s: source_name(as_stored(s), corpus) in names)
        found.sources = list(map(as_stored, found.sources))
    if "splits" not in keep:
        found.sources = [part for source in found.sources for part in by_split(source, corpus)]
    readings = list(map(reading_of, found.sources))
    for line in corpus_listing(found, readings):
        say(line)
    if not found.sources and len(found.unused) == 1:
        file, reason = found.unused[0]
        raise UserError(f"no text found in {corpus}: {file} is not used, as {reason}")
    if not found.sources:
        raise UserError(f"no text found in {corpus}; expected {LAYOUT}")
    for reading in readings:
        if reading.doubtful and "doubtful" not in keep:
            raise UserError(f"{reading.warnings[0]}\n{IF_RIGHT}")
    return found, readings


def source_name(source: Source, corpus: Path) -> str:
    """Identifies a source in the stamps of prepared data. The corpus may be moved."""
    path, part = relpath(str(source.files[0]), corpus), [source.split] * source.shares_file
    return digest((source.kind, source.languages, source.form, path, *part))


def _keep_pivots(found: Found, is_stored: Callable[[Source], bool]) -> None:
    """Pairs each file of several languages as it was stored. Release 0.1.0 took the first."""
    for source in {each.files: each for each in found.sources if each.details.pivot}.values():
        tags = sorted(set(chain(*source.all_languages)))
        pairs = [p for p in combinations(tags, 2) if is_stored(replace(source, languages=p))]
        hubs = [tag for tag in tags if pairs and all(tag in pair for pair in pairs)]
        if hubs and source.details.pivot not in hubs:
            at = [each.files for each in found.sources].index(source.files)
            found.sources = [each for each in found.sources if each.files != source.files]
            pivot = replace(found, pivot=hubs[0]).pivot_among
            found.sources[at:at] = sources_in(source.files[0], None, None, pivot)
    found.keep_wanted()
