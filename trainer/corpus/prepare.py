"""`unicoder prepare`: a corpus in; a tokenizer, shards and their manifest out."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.lock import holding
from unicoder.trainer.base.outputs import refuse_foreign
from unicoder.trainer.base.work_queue import WorkQueue, digest, work_folder
from unicoder.trainer.corpus import assembly
from unicoder.trainer.corpus.assembly import Origins, name_of
from unicoder.trainer.corpus.cleaning import STOPS, Cleaning
from unicoder.trainer.corpus.exclusion import excluded_hashes
from unicoder.trainer.corpus.options import Options
from unicoder.trainer.corpus.stages import Stages
from unicoder.trainer.corpus.survey import source_name, survey
from unicoder.trainer.data.manifest import FILE_NAME, Manifest
from unicoder.trainer.formats.readers import Source
from unicoder.trainer.formats.sources import Found
from unicoder.trainer.formats.text import Hints, content_of, hints_of


def prepare(options: Options, found: Found | None = None) -> Manifest:
    """Writes a corpus's shards. Unless `fresh`, those in `out` stay, and so does its tokenizer."""
    corpus, out, sizes, cleaning = options.corpus, options.out, options.sizes, options.cleaning
    tokenizer, fresh = options.tokenizer, options.fresh
    # Another task of a job array may be replacing `out` just now.
    work = work_folder(out)
    with holding(work / "out.lock", wait=True) if work.exists() else nullcontext():
        refuse_foreign(out, assembly.prepared_names(out))
    found = found or survey(options)[0]
    tested = excluded_hashes([*options.exclude, *found.evaluation], options.hints)
    cleaning = replace(cleaning, excluded=cleaning.excluded | tested)
    excluded = np.sort(np.fromiter(cleaning.excluded, np.uint64)).tobytes()
    pieces = digest(sizes.vocabulary, sizes.new_pieces, sizes.trim, tokenizer and tokenizer.content)
    pieces = digest(pieces, options.new_languages) if options.new_languages else pieces
    rules = sorted(set(cleaning.keep).difference(STOPS))
    flags = digest(pieces, sizes, rules, float(cleaning.max_ratio), excluded)
    if cleaning.filter:
        flags = digest(flags, cleaning.filter.model, cleaning.filter.min_score)
    out = out.resolve()
    queue = WorkQueue(work_folder(out), options.workers)
    with queue.joined():
        with holding(queue.folder / "out.lock", wait=True):
            before = None
            with suppress(UserError) if fresh else nullcontext():  # which cures a damaged record
                before = Origins.read(out)
        known = set(chain(*before.stamps.values())) if before else set[str]()
        sources = {_stamp(source, corpus, known): source for source in found.sources}
        stamps = defaultdict(list)
        for stamp, source in sources.items():
            stamps[name_of(source.languages)].append(stamp)
        origins = Origins(pieces, flags, dict(sorted(stamps.items())), digest(corpus.resolve()))
        if before and not _is_same_corpus(before, origins):
            if not options.overwrite:
                raise UserError(
                    f"{out} holds the shards of another corpus, which runs may need; "
                    "choose another --out, or add --overwrite"
                )
            fresh = True
        with holding(queue.folder / "out.lock", wait=True):
            earlier, done = (None, set[str]()) if fresh else _reusable(out, origins, sources)
        if earlier and (sizes.new_pieces or sizes.trim or not tokenizer):
            _check_languages(earlier, found, cleaning)
        same = earlier and Origins.read(out) == origins and len(done) == len(sources)
        if earlier and same and assembly.is_intact(out, earlier.token_counts):
            say(f"{out} is up to date")
            return earlier
        options = replace(options, cleaning=cleaning)
        return Stages(queue, out, options, origins, earlier, done, sources).run()


def _stamp(source: Source, corpus: Path, known: Collection[str]) -> str:
    """Identifies a source, and after a dot its files' contents. The corpus may be moved."""
    name = source_name(source, corpus)
    # Release 0.2.0 went by size and time. Its shards stay, for as long as those do.
    state: list[object] = [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in source.files]
    state += [hints for hints in map(hints_of, source.files) if hints != Hints()]
    if (released := f"{name}.{digest(state)}") in known:
        return released
    return f"{name}.{digest(*map(content_of, source.files), source.split)}"


def _is_same_corpus(before: Origins, now: Origins) -> bool:
    """Whether some file is unchanged; or if all have changed, whether they lie where they did."""
    old, new = ({*chain(*origins.stamps.values())} for origins in (before, now))
    names = [{stamp.partition(".")[0] for stamp in stamps} for stamps in (old, new)]
    is_in_place = before.corpus in ("", now.corpus)  # release 0.2.0 did not record that
    return bool(old & new or (names[0] & names[1] and is_in_place))


def _check_languages(earlier: Manifest, found: Found, cleaning: Cleaning) -> None:
    added = {tag for source in found.sources for tag in source.languages} - {*earlier.languages}
    if added and "tokenizer" not in cleaning.keep:
        raise UserError(
            f"the tokenizer in --out has never seen {', '.join(sorted(added))}, and would spell "
            "that in many short pieces. Add --fresh to learn one for all the languages; or "
            "--keep tokenizer, if a run depends on this one"
        )


def _reusable(
    out: Path, origins: Origins, sources: dict[str, Source]
) -> tuple[Manifest | None, set[str]]:
    """Returns the earlier manifest if its tokenizer can stay, and the sources whose shards can.

    Those are all of a family's, or none.
    """
    before, done = Origins.read(out), set[str]()
    if not before or before.tokenizer != origins.tokenizer:
        return None, done
    manifest = Manifest.parse((out / FILE_NAME).read_bytes(), str(out / FILE_NAME))
    if not assembly.is_intact(out, manifest.tokenizer):
        say(f"{out / manifest.tokenizer.name} is damaged, so everything is made again")
        return None, done
    if before.options != origins.options:
        say("the flags or the excluded sets have changed, so every source is read again")
        return manifest, done
    known = set(chain(*before.stamps.values()))
    if any(source.split != "train" for stamp, source in sources.items() if stamp not in known):
        say("there is new dev or test data, so every source is read again, to leave that out")
        return manifest, done
    unchanged = {
        sources[s[0]].languages: s for s in before.stamps.values() if sources.keys() >= set(s)
    }
    damaged = [family for family in unchanged if not assembly.is_whole(out, manifest, family)]
    for family in damaged:
        say(f"the shards of {'-'.join(family)} are damaged or missing, and are made again")
    # One DAN mines the negatives of all pairs. Only learnt from them all does it come out the same.
    pairs_too = any(len(family) == 2 for family in damaged)
    for family, stamps in unchanged.items():
        if family not in damaged and not (pairs_too and len(family) == 2):
            done.update(stamps)
    return manifest, done
