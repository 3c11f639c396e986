"""All that `adapt` decides before it trains. RUN/adapt.json keeps it, for the run to resume."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import torch

from unicoder.errors import UserError
from unicoder.model.embeddings import TOKENS
from unicoder.trainer.adapt import languages
from unicoder.trainer.adapt.scores import score
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import dump_record, parse_record
from unicoder.trainer.base.languages import matching
from unicoder.trainer.base.work_queue import digest
from unicoder.trainer.base.workers import usable_cores
from unicoder.trainer.corpus.exclusion import excluded_hashes
from unicoder.trainer.corpus.options import Options, Sizes
from unicoder.trainer.corpus.prepare import prepare
from unicoder.trainer.corpus.survey import survey
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.formats.readers import Source
from unicoder.trainer.formats.sources import Found
from unicoder.trainer.formats.text import content_of
from unicoder.trainer.inference.embedder import Embedder
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.runtime.checkpoint import saved_steps
from unicoder.trainer.runtime.resume import changes
from unicoder.trainer.runtime.run_folder import ADAPTATION, outputs_of
from unicoder.trainer.tokenizer.moses import Moses

FORMAT = 1
FEWEST_HELD_OUT, ENOUGH_PAIRS = 10, 10_000


@dataclass(frozen=True)
class Plan:
    terms: dict[str, str]  # what a resumed run must not change, by flag
    new: list[str]  # the languages that the source does not know
    language_shares: dict[str, float]
    borrowed: list[int]  # old pieces whose rows start afresh, as a new piece's do
    row_scale: float  # the standard deviation of the source's token table
    scoring_seconds: float  # roughly how long scoring one model takes
    setup_seconds: float = 0
    seconds_a_step: float = 0  # 0 until it has been measured

    def write(self, run: Path) -> None:
        outputs_of(run).write_text(ADAPTATION, dump_record(self, FORMAT))


def plan_for(options: Options, source: SavedModel, dtype: torch.dtype) -> Plan:
    """Returns the plan of a run that has begun. Or else makes one, and prepares RUN/data."""
    run = options.out.parent
    outputs_of(run).check(ADAPTATION)
    found, _ = survey(replace(options, out=run))
    found.sources = _sentence_pairs(found.sources, options.corpus)
    excluded = excluded_hashes(options.exclude, options.hints)
    options = replace(options, exclude=(), cleaning=replace(options.cleaning, excluded=excluded))
    fixed = {
        "--model": digest(source.identity),
        "corpus": digest(
            [(s.languages, s.split, [*map(content_of, s.files)]) for s in found.sources]
        ),
        "--exclude": digest(sorted(excluded)),
        "--keep": ",".join(sorted(options.cleaning.keep)),
        "--new": ",".join(options.new_languages),
        "--extend-vocab": str(options.sizes.new_pieces),
    }
    if not saved_steps(run):
        return _new_plan(options, source, dtype, found, fixed)
    if not (path := run / ADAPTATION).exists():
        raise UserError(f"{run} holds a run of another command; choose another --out")
    plan = parse_record(path.read_bytes(), Plan, FORMAT, path)
    changes(run, plan.terms, fixed, fixed.keys())
    return plan


def _sentence_pairs(sources: Sequence[Source], corpus: Path) -> list[Source]:
    """Leaves out the text of one language, and takes documents' pairs where others are few."""
    pairs = [source for source in sources if source.kind == "parallel"]
    listed = {source.files[0] for source in pairs}
    documents = [s for s in sources if s.kind == "documents" and s.files[0] not in listed]
    for pair in sorted({source.languages for source in documents}):
        rows = chain.from_iterable(s.rows(Counter()) for s in pairs if s.languages == pair)
        if next(islice(rows, ENOUGH_PAIRS, None), None):  # which are shorter, and so teach faster
            say(f"not used: the documents of {'-'.join(pair)}, as it has enough sentence pairs")
            documents = [source for source in documents if source.languages != pair]
    if not (pairs := pairs + [replace(source, kind="parallel") for source in documents]):
        raise UserError(
            f"{corpus} has no sentence pairs, which `adapt` learns from; find some with `mine`, "
            "or learn from the text alone with `pretrain --init-from`"
        )
    if alone := sum(source.kind == "mono" for source in sources):
        say(f"not used: {alone:,} source(s) in one language, as `adapt` learns from pairs")
    return pairs


def _new_plan(
    options: Options, source: SavedModel, dtype: torch.dtype, found: Found, fixed: dict[str, str]
) -> Plan:
    is_sentence_encoder = bool(source.config.sentences)
    pairs = languages.sampled_pairs(found.sources)
    present = sorted({language for pair in pairs for language in pair})
    for name in options.new_languages:
        if not matching(name, present):
            raise UserError(f"--new {name}: the pairs are in {', '.join(present)}")
    embedder = Embedder(source.model(dtype=dtype), source.tokenizer)
    started = time.monotonic()
    scores = score(embedder, pairs, long_texts=False)
    seconds = time.monotonic() - started
    new = [str(matching(name, present)) for name in options.new_languages]
    new = new or languages.new_languages(scores, is_sentence_encoder)
    for pair, retrieval in scores.retrieval.items():
        say(f"{'-'.join(pair)}: it matches {retrieval:.0f}% of {len(pairs[pair])} pairs")
    say(f"new to the model: {', '.join(new) or 'no language'}")

    if is_sentence_encoder:  # its pairs need a known side, which is held to its present vectors
        for pair in filter(set(new).issuperset, pairs):
            say(f"not used: the pairs of {'-'.join(pair)}, as the model knows neither language")
        found.sources = [s for s in found.sources if not set(s.languages) <= set(new)]
    if present and set(present) <= set(new):
        raise UserError(f"--new {','.join(new)}: the pairs need a side that the model knows")
    pieces = options.sizes.new_pieces if new and not isinstance(source.tokenizer, Moses) else 0
    options = replace(
        options,
        sizes=Sizes(new_pieces=pieces),
        tokenizer=source.tokenizer,
        new_languages=tuple(new),
        negatives=False,
        fresh=True,
        overwrite=True,
        workers=usable_cores(),
    )
    manifest = prepare(options, found)
    if (held_out := sum(group.held_out_sentences for group in manifest.groups)) < FEWEST_HELD_OUT:
        raise UserError(
            f"only {held_out} pair(s) of {options.corpus} can be held out, and it takes "
            f"{FEWEST_HELD_OUT} to tell a better model from a worse; add more pairs, "
            "to its dev file if it has one"
        )
    shares = languages.language_shares(scores, is_sentence_encoder, new)
    # The pieces of an earlier adaptation are last, however common they are.
    original = len(source.tokenizer) - source.config.new_pieces
    borrowed = []
    if is_sentence_encoder and pieces:
        borrowed = languages.borrowed_pieces(Dataset(str(options.out)), new, original)
    return Plan(
        fixed,
        new,
        {language: share for language, share in shares.items() if language in manifest.languages},
        borrowed,
        float(embedder.model.get_parameter(TOKENS).detach().float().std()),
        seconds,
    )
