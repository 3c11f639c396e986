"""`unicoder prepare`: a corpus in; a tokenizer, shards and their manifest out."""

from contextlib import nullcontext, suppress
from dataclasses import replace

from unicoder.errors import UserError
from unicoder.trainer import migrations
from unicoder.trainer.base.console import say
from unicoder.trainer.base.outputs import refuse_foreign
from unicoder.trainer.base.work_queue import WorkQueue, digest, work_folder
from unicoder.trainer.corpus.exclusion import excluded_hashes
from unicoder.trainer.corpus.options import Options
from unicoder.trainer.corpus.provenance import (
    Provenance,
    is_intact,
    prepared_names,
    read_manifest,
    reusable_sources,
)
from unicoder.trainer.corpus.stages import Stages
from unicoder.trainer.corpus.survey import source_name, survey
from unicoder.trainer.data.manifest import Manifest
from unicoder.trainer.formats.sources import Found
from unicoder.trainer.formats.text import content_of


def prepare(options: Options, found: Found | None = None) -> Manifest:
    """Writes the shards of the corpus, or of the sources that a survey has `found` in it.

    Unless it starts `fresh`, the tokenizer and the shards that are in `out` already stay.
    """
    out = options.out
    queue = WorkQueue(work_folder(out), options.workers)
    # Another task of a job array may be replacing `out` just now.
    with queue.alone() if queue.folder.exists() else nullcontext():
        refuse_foreign(out, prepared_names(out))
    found = found or survey(options)[0]
    excluded = excluded_hashes([*options.exclude, *found.evaluation], options.hints)
    cleaning = replace(options.cleaning, excluded=options.cleaning.excluded | excluded)
    options = replace(options, out=out.resolve(), cleaning=cleaning)
    sources = {
        f"{source_name(s, options.corpus)}.{digest(*map(content_of, s.files), s.split)}": s
        for s in found.sources
    }
    now = Provenance.of(options, sources)
    with queue.joined():
        with queue.alone():
            before, earlier, done = None, None, set[str]()
            with suppress(UserError) if options.fresh else nullcontext():  # it may be damaged
                before = Provenance.read(out)
            if before:
                before = replace(before, stamps=migrations.source_stamps(before.stamps, sources))
                if earlier := _with_reusable_tokenizer(options, before, now):
                    done = reusable_sources(out, earlier, before, now, sources)
            is_done = before == now and done == sources.keys()
            if earlier and is_done and is_intact(out, earlier.token_counts):
                say(f"{out} is up to date")
                return earlier
        return Stages(queue, options, now, sources, earlier, done).run()


def _with_reusable_tokenizer(
    options: Options, before: Provenance, now: Provenance
) -> Manifest | None:
    """Returns the manifest in `out`, if its tokenizer can stay."""
    out, is_same_corpus = options.out, before.is_same_corpus(now)
    if not (is_same_corpus or options.overwrite):
        raise UserError(
            f"{out} holds the shards of another corpus, which runs may need; "
            "choose another --out, or add --overwrite"
        )
    if options.fresh or not is_same_corpus or before.tokenizer != now.tokenizer:
        return None
    manifest = read_manifest(out)
    if not is_intact(out, manifest.tokenizer):
        say(f"{out / manifest.tokenizer.name} is damaged, so everything is made again")
        return None
    is_fitted_to_corpus = options.sizes.new_pieces or options.sizes.trim or not options.tokenizer
    added = {tag for key in now.stamps for tag in key.split(".")}.difference(manifest.languages)
    if added and is_fitted_to_corpus and "tokenizer" not in options.cleaning.keep:
        raise UserError(
            f"the tokenizer in --out has never seen {', '.join(sorted(added))}, and would cut "
            "that into many short pieces. Add --fresh to learn one for all the languages; or "
            "--keep tokenizer, if a run depends on this one"
        )
    return manifest
